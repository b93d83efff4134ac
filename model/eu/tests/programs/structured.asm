// For each channel, r2 holds n. Adds to 1000 the terms 1 to n, leaving out 3, stopping before 12, and
// doubling those that differ from n in parity.
        mov (16|M0) r10.0<1>:d 0:w
        mov (16|M0) r11.0<1>:d 0:w
loop:
        add (16|M0) r11.0<1>:d r11.0<1;1,0>:d 1:w
        cmp (16|M0) (lt)f1.0 null<1>:d r11.0<1;1,0>:d r2.0<1;1,0>:d
        cmp (16|M0) (eq)f0.0 null<1>:d r11.0<1;1,0>:d 12:w
(f0.0)  break (16|M0) repeat repeat
        cmp (16|M0) (eq)f0.0 null<1>:d r11.0<1;1,0>:d 3:w
(f0.0)  cont (16|M0) repeat repeat
        add (16|M0) r12.0<1>:d r11.0<1;1,0>:d r2.0<1;1,0>:d
        and (16|M0) (ne)f0.0 null<1>:d r12.0<1;1,0>:d 1:w
(f0.0)  if (16|M0) even merge
        mad (16|M0) r10.0<1>:d r10.0<1;0>:d r11.0<1;0>:d 2:w
        else (16|M0) merge merge
even:
        add (16|M0) r10.0<1>:d r10.0<1;1,0>:d r11.0<1;1,0>:d
merge:
        endif (16|M0) repeat
repeat:
(f1.0)  while (16|M0) loop
        add (16|M0) r10.0<1>:d r10.0<1;1,0>:d 1000:w
(W)     send.ugm (1|M0) null r1 r10:1 0x0 0x0200D584
(W)     send.gtwy (1|M0) null r0 null:0 0x0 0x02000010 {EOT}
