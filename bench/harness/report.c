#include "harness/report.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

void bench_print_matrix(const bench_matrix *matrix)
{
    printf("\n%s\n%-10s", matrix->label, " SRC\\DST ");
    for (int to = 0; to < matrix->ranks; to++)
        printf("    GPU %02d", to);
    for (int from = 0; from < matrix->ranks; from++) {
        printf("\nGPU %02d  ->", from);
        for (int to = 0; to < matrix->ranks; to++)
            printf(matrix->remote[from][to] ? "%9.2f*" : "%10.2f", matrix->cells[from][to]);
    }
    putchar('\n');
    if (matrix->remote_note)
        printf("* %s\n", matrix->remote_note);
}

static void write_json(FILE *file, const bench_matrix *matrix)
{
    fputc('[', file);
    for (int from = 0; from < matrix->ranks; from++)
        for (int to = 0; to < matrix->ranks; to++)
            fprintf(file,
                    "%s\n  {\n"
                    "    \"source_gpu\": \"GPU_%02d\",\n"
                    "    \"destination_gpu\": \"GPU_%02d\",\n"
                    "    \"source_rank\": %d,\n"
                    "    \"destination_rank\": %d,\n"
                    "    \"%s\": %.9f%s\n  }",
                    from || to ? "," : "", from, to, from, to, matrix->key, matrix->cells[from][to],
                    matrix->remote[from][to] ? ",\n    \"mapped\": false" : "");
    fputs("\n]\n", file);
}

static void write_csv(FILE *file, const bench_matrix *matrix)
{
    fprintf(file, "source_gpu,destination_gpu,source_rank,destination_rank,%s%s\n", matrix->key,
            matrix->remote_note ? ",mapped" : "");
    for (int from = 0; from < matrix->ranks; from++)
        for (int to = 0; to < matrix->ranks; to++)
            fprintf(file, "GPU_%02d,GPU_%02d,%d,%d,%.9f%s\n", from, to, from, to,
                    matrix->cells[from][to],
                    !matrix->remote_note       ? ""
                    : matrix->remote[from][to] ? ",false"
                                               : ",true");
}

static void write_svg_text(FILE *file, int x, int y, const char *attributes, const char *text)
{
    fprintf(file, "<text x=\"%d\" y=\"%d\" %s>", x, y, attributes);
    for (; *text; text++)
        if (strchr("<>&", *text))
            fprintf(file, "&#%d;", *text);
        else
            fputc(*text, file);
    fputs("</text>\n", file);
}

/* The scale starts at zero, so that cells which differ only by noise look alike. */
static void write_svg(FILE *file, const bench_matrix *matrix)
{
    enum {
        LEFT = 110,
        TOP = 90,
        WIDTH = 84,
        HEIGHT = 44,
        MARGIN = 20,
        LEAST_WIDTH = 560
    };
    const int ranks = matrix->ranks;
    const int width =
        LEFT + ranks * WIDTH + MARGIN < LEAST_WIDTH ? LEAST_WIDTH : LEFT + ranks * WIDTH + MARGIN;
    double largest = 0;
    for (int from = 0; from < ranks; from++)
        for (int to = 0; to < ranks; to++)
            largest = matrix->cells[from][to] > largest ? matrix->cells[from][to] : largest;

    fprintf(file,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
            "font-family=\"sans-serif\" font-size=\"13\">\n<rect width=\"100%%\" height=\"100%%\" "
            "fill=\"white\"/>\n",
            width, TOP + ranks * HEIGHT + MARGIN);
    write_svg_text(file, MARGIN, 28, "font-size=\"15\" font-weight=\"bold\"", matrix->label);
    write_svg_text(file, MARGIN, 48, "fill=\"#555\"", matrix->caption);
    if (matrix->remote_note) {
        write_svg_text(file, MARGIN, 64, "fill=\"#555\"", "*");
        write_svg_text(file, MARGIN + 10, 64, "fill=\"#555\"", matrix->remote_note);
    }
    write_svg_text(file, MARGIN, TOP - 10, "fill=\"#555\"", "SRC \\ DST");
    for (int from = 0; from < ranks; from++) {
        char text[32];
        const int y = TOP + from * HEIGHT;
        snprintf(text, sizeof text, "GPU %02d", from);
        write_svg_text(file, MARGIN, y + HEIGHT / 2 + 4, "", text);
        write_svg_text(file, LEFT + from * WIDTH + WIDTH / 2, TOP - 10, "text-anchor=\"middle\"",
                       text);
        for (int to = 0; to < ranks; to++) {
            const double share = largest > 0 ? matrix->cells[from][to] / largest : 0;
            const int x = LEFT + to * WIDTH;
            fprintf(file,
                    "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" fill=\"#%02x%02x%02x\" "
                    "stroke=\"white\"/>\n",
                    x, y, WIDTH, HEIGHT, (int)(244 - 224 * share), (int)(248 - 178 * share),
                    (int)(255 - 115 * share));
            snprintf(text, sizeof text, "%.2f%s", matrix->cells[from][to],
                     matrix->remote[from][to] ? "*" : "");
            write_svg_text(file, x + WIDTH / 2, y + HEIGHT / 2 + 4,
                           share > 0.55 ? "text-anchor=\"middle\" fill=\"white\""
                                        : "text-anchor=\"middle\"",
                           text);
        }
    }
    fputs("</svg>\n", file);
}

typedef void writer(FILE *file, const bench_matrix *matrix);

static writer *writer_for(const char *path)
{
    const char *extension = strrchr(path, '.');
    if (!extension)
        return NULL;
    if (strcasecmp(extension, ".json") == 0)
        return write_json;
    if (strcasecmp(extension, ".csv") == 0)
        return write_csv;
    return strcasecmp(extension, ".svg") == 0 ? write_svg : NULL;
}

static bool cannot_write(const char *path, int code, bench_message *why)
{
    return bench_refuse(why, "cannot write --output_file %.300s: %s", path, strerror(code));
}

/* Opens a new file beside the one that `path` leads to. */
static FILE *open_draft(const char *path, char target[PATH_MAX], char draft[PATH_MAX + 32])
{
    struct stat facts;
    if (!realpath(path, target) &&
        (errno != ENOENT || snprintf(target, PATH_MAX, "%s", path) >= PATH_MAX))
        return NULL;
    const bool exists = stat(target, &facts) == 0;
    if (exists && !S_ISREG(facts.st_mode)) {
        errno = S_ISDIR(facts.st_mode) ? EISDIR : EINVAL;
        return NULL;
    }
    if (exists && access(target, W_OK) != 0)
        return NULL;
    char folder[PATH_MAX];
    memcpy(folder, target, strlen(target) + 1);
    snprintf(draft, PATH_MAX + 32, "%s/.iris-bench-%d", dirname(folder), (int)getpid());
    FILE *file = fopen(draft, "wx");
    if (file && exists)
        fchmod(fileno(file), facts.st_mode & 0777);
    return file;
}

bool bench_check_output(const char *path, bool for_table, bench_message *why)
{
    char target[PATH_MAX], draft[PATH_MAX + 32];
    if (!writer_for(path) || (for_table && writer_for(path) == write_svg))
        return bench_refuse(why, "--output_file is '%.300s'; expected a name that ends in %s", path,
                            for_table ? ".json or .csv" : ".json, .csv or .svg");
    FILE *file = open_draft(path, target, draft);
    if (!file)
        return cannot_write(path, errno, why);
    fclose(file);
    unlink(draft);
    return true;
}

bool bench_write_output(const char *path, const bench_table *table, const bench_matrix *matrix,
                        bench_message *why)
{
    char target[PATH_MAX], draft[PATH_MAX + 32];
    FILE *file = open_draft(path, target, draft);
    if (!file)
        return cannot_write(path, errno, why);
    if (table)
        (writer_for(path) == write_json ? bench_write_table_json : bench_write_table_csv)(file,
                                                                                          table);
    else
        writer_for(path)(file, matrix);
    const bool failed = ferror(file);
    if (fclose(file) == 0 && !failed && rename(draft, target) == 0)
        return true;
    const int code = errno;
    unlink(draft);
    return cannot_write(path, code, why);
}
