// Instructions that the compiler seldom chooses, each on the 16 double words in r2.
        mov (16|M0) r3.0<1>:ud 9:uw
        mov (16|M0) r4.0<1>:ud 5:uw
        bfe (16|M0) r10.0<1>:ud r3.0<1;0>:ud r4.0<1;0>:ud r2.0<1>:ud
        bfe (16|M0) r11.0<1>:d r3.0<1;0>:d r4.0<1;0>:d r2.0<1>:d
        bfi1 (16|M0) r5.0<1>:ud r3.0<1;1,0>:ud r4.0<1;1,0>:ud
        bfi2 (16|M0) r12.0<1>:ud r5.0<1;0>:ud r2.0<1;0>:ud r3.0<1>:ud
        fbh (16|M0) r13.0<1>:ud r2.0<1;1,0>:d
        fbl (16|M0) r14.0<1>:ud r2.0<1;1,0>:ud
        avg (16|M0) r15.0<1>:d r2.0<1;1,0>:d 0x7FFFFFFF:d
        csel (16|M0) (lt)f0.0 r16.0<1>:d r3.0<1;0>:d r4.0<1;0>:d r2.0<1>:d
        add (16|M0) (sat)r17.0<1>:ud r2.0<1;1,0>:d -7:w
        subb (16|M0) r5.0<1>:ud r3.0<1;1,0>:ud r2.0<1;1,0>:ud
        mov (16|M0) r18.0<1>:ud acc0.0<1;1,0>:ud
        add3 (16|M0) (ov)f0.0 r5.0<1>:ud r2.0<1;0>:ud r2.0<1;0>:ud r3.0<1>:ud
(f0.0)  sel (16|M0) r19.0<1>:ud r3.0<1;1,0>:ud 0:uw
// The thread starts with denormals flushed.
        mul (16|M0) r20.0<1>:f r2.0<1;1,0>:f 1.0:f
        mov (16|M0) (sat)r21.0<1>:f r2.0<1;1,0>:f
(W)     send.ugm (1|M0) null r1 r10:4 0x0 0x0200F584
(W)     send.ugm (1|M0) null r1 r14:4 0x100000 0x0200F584
(W)     send.ugm (1|M0) null r1 r18:4 0x200000 0x0200F584
(W)     send.gtwy (1|M0) null r0 null:0 0x0 0x02000010 {EOT}
