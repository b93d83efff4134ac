// Finds horizontal edges in three stages: smooth each row, take the vertical gradient, and map it
// to a grey level. Each stage comes twice: over whole images, and passing rows through pipes.
//
// devices: bmg pvc
// options: -I../../include

#include "tilewright_pipe.h"

// A group covers a tile of this many rows, with one work-item for each column.
#define ROWS 64

static ushort smoothed(global const uchar *image, int x, int y) {
    int width = get_global_size(0), height = get_num_groups(1) * ROWS;
    global const uchar *row = image + clamp(y, 0, height - 1) * width;
    return row[max(x - 1, 0)] + 2 * row[x] + row[min(x + 1, width - 1)];
}

static ushort gradient(ushort above, ushort below) {
    return abs_diff(above, below);
}

static uchar tone(ushort gradient) {
    return min(gradient * 3 / 4, 255);
}

#define EACH_ROW(y) for (int y = get_group_id(1) * ROWS; y < (get_group_id(1) + 1) * ROWS; y++)
#define AT(y) ((y) * get_global_size(0) + get_global_id(0))

kernel void smooth_image(global const uchar *image, global ushort *smooth) {
    EACH_ROW(y) smooth[AT(y)] = smoothed(image, get_global_id(0), y);
}

kernel void gradient_image(global const ushort *smooth, global ushort *gradients) {
    int last = get_num_groups(1) * ROWS - 1;
    EACH_ROW(y) gradients[AT(y)] = gradient(smooth[AT(max(y - 1, 0))], smooth[AT(min(y + 1, last))]);
}

kernel void tone_image(global const ushort *gradients, global uchar *edges) {
    EACH_ROW(y) edges[AT(y)] = tone(gradients[AT(y)]);
}

// A packet is one row of a tile.
static void send(rs_pipe rows, ushort value) {
    global ushort *row = work_group_reserve_rs_pipe(rows, RS_PIPE_WRITER);
    row[get_local_id(0)] = value;
    work_group_commit_rs_pipe(rows, RS_PIPE_WRITER);
}

static ushort receive(rs_pipe rows) {
    global ushort *row = work_group_reserve_rs_pipe(rows, RS_PIPE_READER);
    ushort value = row[get_local_id(0)];
    work_group_commit_rs_pipe(rows, RS_PIPE_READER);
    return value;
}

// Sends the tile's rows, and one more on each side.
kernel void smooth_rows(global const uchar *image, rs_pipe smooth) {
    int top = get_group_id(1) * ROWS;
    for (int y = top - 1; y <= top + ROWS; y++)
        send(smooth, smoothed(image, get_global_id(0), y));
}

kernel void gradient_rows(rs_pipe smooth, rs_pipe gradients) {
    ushort above = receive(smooth), here = receive(smooth);
    EACH_ROW(y) {
        ushort below = receive(smooth);
        send(gradients, gradient(above, below));
        above = here;
        here = below;
    }
}

kernel void tone_rows(rs_pipe gradients, global uchar *edges) {
    EACH_ROW(y) edges[AT(y)] = tone(receive(gradients));
}
