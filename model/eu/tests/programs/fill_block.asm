// Stores r2 as two rows of 8 bytes at (3, 1) of the 2D surface that binding table entry 0 names.
(W)     mov (1|M0) r4.5<1>:ud 3:uw
(W)     mov (1|M0) r4.6<1>:ud 1:uw
(W)     mov (1|M0) r4.7<1>:ud 0x0107:uw
(W)     mov (16|M0) r5.0<1>:ud r2.0<1;1,0>:ud
(W)     send.tgm (16|M0) null r4 null:0 0x0 0x64000007
(W)     send.gtwy (1|M0) null r0 null:0 0x0 0x02000010 {EOT}
