// Control flow that diverges within a thread.

// case: collatz groups=2 size=37 in:u32[74]=1..3000 out:u32[74]
kernel void collatz(global const uint *in, global uint *out) {
    uint steps = 0;
    for (ulong n = in[get_global_id(0)]; n != 1; steps++)
        n = n & 1 ? 3 * n + 1 : n / 2;
    out[get_global_id(0)] = steps;
}

// case: nested groups=2 size=32 in:u32[64] inout:u32[64]
kernel void nested(global const uint *in, global uint *out) {
    uint i = get_global_id(0), x = in[i], sum = 0;
    for (uint a = 0; a < (x & 7); a++) {
        if (in[(i + a) % 64] & 1)
            continue;
        for (uint b = a; b < 9; b++) {
            uint y = in[(x + b) % 64];
            if (y % 11 == 0)
                break;
            if (y % 29 == 1)
                return;
            if (y % 31 == 2)
                goto done;
            sum = sum * 33 + y;
        }
        sum ^= a;
    }
    sum += 1000;
done:
    out[i] = sum;
}

// case: interpret groups=1 size=48 in:u8[256]=0..9 out:u32[48]
kernel void interpret(global const uchar *program, global uint *out) {
    uint pc = get_global_id(0) * 5, value = pc;
    for (uint fuel = 0; fuel < 24; fuel++) {
        switch (program[pc++ % 256]) {
        case 0: value += 17; break;
        case 1: value *= 3; break;
        case 2: value ^= value >> 3; // Falls through.
        case 3: value -= pc; break;
        case 4: pc += value & 7; break;
        case 5: value = value / 3 + program[value % 256]; break;
        case 7: fuel += 4; break;
        default: value = ~value;
        }
    }
    out[get_global_id(0)] = value;
}

// case: uniform groups=3 size=16 out:u32[48] u32:13
kernel void uniform(global uint *out, uint rounds) {
    uint value = get_global_id(0);
    for (uint round = 0; round < rounds + get_group_id(0); round++) {
        if (round % 3 == get_group_id(0))
            value = value * 5 + round;
        else
            out[get_global_id(0)] += value;
    }
}
