/* Each draw repeats its plain transform's, in vision/boxes.py, crop.py, resize.py, flip.py and color.py. */
#include "plan.h"

#include <math.h>

#include "draws.h"

enum { LONGEST_SIDE = 1 << 24 };

static double whole_pixels(double length) { return fmax(1, floor(length + 0.5)); }

static struct box draw_resized_box(struct draws *draws, int height, int width, const struct step *step) {
    const double *scale = step->values, *ratio = step->values + 2;
    double log_low = log(ratio[0]), log_high = log(ratio[1]);
    for (int attempt = 0; attempt < step->option; attempt++) {
        double share = draw_uniform(draws, scale[0], scale[1]);
        double aspect = exp(draw_uniform(draws, log_low, log_high));
        double box_width = whole_pixels(sqrt((double)height * width * share * aspect));
        double box_height = whole_pixels(box_width / aspect);
        if (box_height <= height && box_width <= width) {
            int top = draw_integer(draws, height - (int)box_height);
            return (struct box){top, draw_integer(draws, width - (int)box_width), box_height, box_width};
        }
    }
    int box_height = height, box_width = width;
    if ((double)width / height < ratio[0])
        box_height = whole_pixels(width / ratio[0]);
    else if ((double)width / height > ratio[1])
        box_width = whole_pixels(height * ratio[1]);
    return (struct box){(height - box_height + 1) / 2, (width - box_width + 1) / 2, box_height, box_width};
}

static void draw_color(struct color_change *color, struct draws *draws, const struct step *step) {
    uint64_t ranks[ADJUSTMENTS];
    for (int i = 0; i < ADJUSTMENTS; i++)
        color->factors[i] = draw_uniform(draws, step->values[2 * i], step->values[2 * i + 1]);
    for (int i = 0; i < ADJUSTMENTS; i++) ranks[i] = draw_bits(draws); /* they never tie: mixing is one to one */
    for (int i = 0; i < ADJUSTMENTS; i++) {
        int place = 0;
        for (int other = 0; other < ADJUSTMENTS; other++) place += ranks[other] < ranks[i];
        color->order[place] = i;
    }
    color->count = ADJUSTMENTS;
    color->opencv_vector = step->option;
}

/* What crops and flips act on: the result once there is a resize, and until then the source. */
static struct span *current(struct axis *axis) { return axis->resized ? &axis->result : &axis->source; }

static void cut(struct span *span, int offset, int length) {
    span->start += span->reversed ? span->length - offset - length : offset;
    span->length = length;
}

static bool resize(struct axis *axis, int64_t length) {
    if (axis->resized || length < 1 || length > LONGEST_SIDE) return false;
    axis->resized = length;
    axis->result = (struct span){0, length, false};
    return true;
}

static bool resize_both(struct plan *plan, const struct step *step, struct draws *draws, int64_t height,
                        int64_t width) {
    const enum filter filter = step->values[4], choices[] = {NEAREST, LINEAR, filter, AREA};
    plan->filter = step->values[5] ? choices[draw_integer(draws, 3)] : filter;
    /* Where no side grows, OpenCV's AREA is another algorithm. */
    if (plan->filter == AREA && height <= plan->rows.source.length && width <= plan->columns.source.length) return false;
    return resize(&plan->rows, height) && resize(&plan->columns, width);
}

/* For a PIL image MindSpore goes through a float, which can fall a pixel short. */
static bool resize_short_side(struct plan *plan, const struct step *step, struct draws *draws, int height, int width) {
    int64_t side = step->height, shorter = smaller(height, width);
    double aspect = (double)width / height;
    if (!step->option) return resize_both(plan, step, draws, height * side / shorter, width * side / shorter);
    return width < height ? resize_both(plan, step, draws, side / aspect, side)
                          : resize_both(plan, step, draws, side, side * aspect);
}

/* For a PIL image a half rounds to the even number. */
static int half_of(int spare, bool to_even) { return spare / 2 + (to_even && spare % 4 == 3); }

static bool take_step(struct plan *plan, const struct step *step, struct draws *draws) {
    struct span *rows = current(&plan->rows), *columns = current(&plan->columns);
    int height = rows->length, width = columns->length;
    const double *values = step->values;
    switch (step->kind) {
    case PAD:
        cut(columns, -values[0], width + values[0] + values[2]);
        cut(rows, -values[1], height + values[1] + values[3]);
        plan->border = step->option;
        for (int channel = 0; channel < CHANNELS; channel++) plan->fill[channel] = values[4 + channel];
        return true;
    case CENTER_CROP:
    case RANDOM_CROP: {
        int spare_rows = height - step->height, spare_columns = width - step->width;
        if (spare_rows < 0 || spare_columns < 0) return false;
        bool centred = step->kind == CENTER_CROP;
        cut(rows, centred ? half_of(spare_rows, step->option) : draw_integer(draws, spare_rows), step->height);
        cut(columns, centred ? half_of(spare_columns, step->option) : draw_integer(draws, spare_columns), step->width);
        return true;
    }
    case RESIZED_CROP: {
        struct box box = draw_resized_box(draws, height, width, step);
        cut(rows, box.top, box.height);
        cut(columns, box.left, box.width);
    }
        /* fall through */
    case RESIZE:
        return resize_both(plan, step, draws, step->height, step->width);
    case RESIZE_SHORT_SIDE:
        return resize_short_side(plan, step, draws, height, width);
    case FLIP_COLUMNS:
    case FLIP_ROWS:
        (step->kind == FLIP_ROWS ? rows : columns)->reversed ^= step->option || draw_fraction(draws) < values[0];
        return true;
    case COLOR:
        draw_color(&plan->color, draws, step);
        return true;
    }
    return false;
}

bool draw_plan(struct plan *plan, const struct step *steps, int count, uint64_t *key, int options, int height,
               int width) {
    if (height > LONGEST_SIDE || width > LONGEST_SIDE) return false;
    *plan = (struct plan){.rows.source.length = height, .columns.source.length = width};
    for (const struct step *step = steps; step < steps + count; step++) {
        struct draws draws = options & ONE_SERIES ? (struct draws){*key} : draws_for(*key, step->op_seed);
        if (!take_step(plan, step, &draws)) return false;
        if (options & ONE_SERIES) *key = draws.state;
    }
    /* Resizing to the same size changes no pixel, so that one path serves. */
    return plan->rows.resized ||
           (resize(&plan->rows, plan->rows.source.length) && resize(&plan->columns, plan->columns.source.length));
}
