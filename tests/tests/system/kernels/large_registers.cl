// options: -ze-opt-large-register-file

kernel void number(global uint *out) {
    out[get_global_id(0)] = get_global_id(0);
}
