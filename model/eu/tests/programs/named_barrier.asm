// Thread 1 produces for thread 0 through barrier 1. r2.0 is the thread's number.
(W)     cmp (1|M0) (eq)f0.0 null<1>:d r2.0<0;1,0>:d 0:w
(W)     mov (1|M0) r4.0<1>:ud 0x0:ud
(W&f0.0) jmpi consumer
(W)     mov (1|M0) r5.0<1>:ud 42:uw
(W)     send.slm (1|M0) null r4 r5:1 0x0 0x02008504
(W)     mov (1|M0) r3.2<1>:ud 0x01014001:ud
(W)     send.gtwy (1|M0) null r3 null:0 0x0 0x02000004
(W)     send.gtwy (1|M0) null r0 null:0 0x0 0x02000010 {EOT}
consumer:
(W)     mov (1|M0) r3.2<1>:ud 0x01018001:ud
(W)     send.gtwy (1|M0) null r3 null:0 0x0 0x02000004
(W)     sync.bar 0x1
(W)     send.slm (1|M0) r5 r4 null:0 0x0 0x02108500
(W)     send.ugm (1|M0) null r1 r5:1 0x0 0x02008584
(W)     send.gtwy (1|M0) null r0 null:0 0x0 0x02000010 {EOT}
