// Saturating sums of the quad word in r2.1. If r2.0 is 1, 2 or 3, a saturating instruction
// follows whose exact result may need 65 bits.
(W)     add (1|M0) (sat)r10.0<1>:q r2.1<0;1,0>:q 5:w
(W)     add (1|M0) (sat)r10.1<1>:uq r2.1<0;1,0>:uq 5:w
(W)     add (1|M0) (sat)r10.2<1>:uq r10.1<0;1,0>:uq r2.1<0;1,0>:uq
(W)     send.ugm (1|M0) null r1 r10:1 0x0 0x0200D584
(W)     cmp (1|M0) (eq)f0.0 null<1>:ud r2.0<0;1,0>:ud 1:uw
(W&f0.0) jmpi DIFFERENCE
(W)     cmp (1|M0) (eq)f0.0 null<1>:ud r2.0<0;1,0>:ud 2:uw
(W&f0.0) jmpi UNSIGNED_SUM
(W)     cmp (1|M0) (eq)f0.0 null<1>:ud r2.0<0;1,0>:ud 3:uw
(W&f0.0) jmpi NEGATION
(W)     jmpi END
DIFFERENCE:
(W)     add (1|M0) (sat)r11.0<1>:uq r10.1<0;1,0>:uq -r2.1<0;1,0>:uq
(W)     jmpi END
UNSIGNED_SUM:
(W)     add (1|M0) (sat)r11.0<1>:uq r2.1<0;1,0>:q r2.1<0;1,0>:q
(W)     jmpi END
NEGATION:
(W)     mov (1|M0) (sat)r11.0<1>:q -r2.1<0;1,0>:q
END:
(W)     send.gtwy (1|M0) null r0 null:0 0x0 0x02000010 {EOT}
