// Kernels for the tests of modules, arguments and launches.

global uint launches = 40;
global uint zeroes[3];
constant uint primes[4] = {2, 3, 5, 7};
constant uint *constant third_prime = primes + 2;

kernel void count(global uint *out) {
    out[0] = ++launches + zeroes[1] + *third_prime;
}

typedef struct {
    uint global_id[3], local_id[3], global_size[3], dimensions;
} Place;

static Place here(void) {
    Place place = {.dimensions = get_work_dim()};
    for (int axis = 0; axis < 3; axis++) {
        place.global_id[axis] = get_global_id(axis);
        place.local_id[axis] = get_local_id(axis);
        place.global_size[axis] = get_global_size(axis);
    }
    return place;
}

kernel void locate(global Place *places) {
    places[get_global_linear_id()] = here();
}

typedef struct {
    char small;
    long large;
    ushort3 vector;
} Mixed;

kernel void echo(global long *out, char a, Mixed mixed, global uint *unused, int3 b) {
    long values[] = {a, mixed.small, mixed.large, mixed.vector.z, b.x, b.z, unused == 0};
    for (int i = 0; i < 7; i++)
        out[i] = values[i];
}

kernel void greet(int number, float real) {
    printf("%s %+04d %.2f %v4hhd %#lx%%\n", "hello", number, real, (char4)(1, -2, 3, number),
           (long)number << 32);
}
