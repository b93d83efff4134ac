// Sends the message that r2.0 chooses. r2.1 is the barrier's header, or an offset to the address.
(W)     cmp (1|M0) (eq)f0.0 null<1>:d r2.0<0;1,0>:d 1:w
(W)     cmp (1|M0) (eq)f1.0 null<1>:d r2.0<0;1,0>:d 2:w
(W)     cmp (1|M0) (eq)f2.0 null<1>:d r2.0<0;1,0>:d 3:w
(W)     add (1|M0) r4.0<1>:q r1.0<0;1,0>:q r2.1<0;1,0>:ud
(W)     mov (1|M0) r3.2<1>:ud r2.1<0;1,0>:ud
(W&f0.0) jmpi atomic
(W&f1.0) jmpi block
(W&f2.0) jmpi no_data
(W)     send.gtwy (1|M0) null r3 null:0 0x0 0x02000004
(W)     send.gtwy (1|M0) null r0 null:0 0x0 0x02000010 {EOT}
atomic:
(W)     send.ugm (1|M0) null r4 null:0 0x0 0x02000588
(W)     send.gtwy (1|M0) null r0 null:0 0x0 0x02000010 {EOT}
block:
(W)     send.ugm (1|M0) r5 r4 null:0 0x0 0x0210C580
(W)     send.gtwy (1|M0) null r0 null:0 0x0 0x02000010 {EOT}
no_data:
(W)     send.ugm (1|M0) null r4 null:0 0x0 0x02008584
(W)     send.gtwy (1|M0) null r0 null:0 0x0 0x02000010 {EOT}
