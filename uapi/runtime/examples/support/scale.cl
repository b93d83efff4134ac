kernel void scale(global float *values, float factor) { values[get_global_id(0)] *= factor; }
