#include "harness/table.h"

#include <inttypes.h>
#include <stdarg.h>

void bench_add_column(bench_table *table, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vsnprintf(table->names[table->columns++], sizeof *table->names, format, values);
    va_end(values);
}

double *bench_add_row(bench_table *table, const char *name, uint64_t bytes)
{
    bench_row *row = &table->row[table->rows++];
    *row = (bench_row){name, bytes};
    return row->values;
}

void bench_print_table(const bench_table *table)
{
    const int width = table->row[0].name ? 22 : 0;
    printf("\n%s\n%-*s%12s", table->label, width, width ? "collective" : "", "bytes");
    for (int column = 0; column < table->columns; column++)
        printf("%12s", table->names[column]);
    for (const bench_row *row = table->row; row < table->row + table->rows; row++) {
        printf("\n%-*s%12" PRIu64, width, row->name ? row->name : "", row->bytes);
        for (int column = 0; column < table->columns; column++)
            printf("%12.*f", row->values[column] < 1 ? 3 : 2, row->values[column]);
    }
    putchar('\n');
}

void bench_write_table_json(FILE *file, const bench_table *table)
{
    fputc('[', file);
    for (const bench_row *row = table->row; row < table->row + table->rows; row++) {
        fputs(row == table->row ? "\n  {" : ",\n  {", file);
        if (row->name)
            fprintf(file, "\"collective\": \"%s\", ", row->name);
        fprintf(file, "\"bytes\": %" PRIu64, row->bytes);
        for (int column = 0; column < table->columns; column++)
            fprintf(file, ", \"%s\": %.6f", table->names[column], row->values[column]);
        fputc('}', file);
    }
    fputs("\n]\n", file);
}

void bench_write_table_csv(FILE *file, const bench_table *table)
{
    fputs(table->row[0].name ? "collective,bytes" : "bytes", file);
    for (int column = 0; column < table->columns; column++)
        fprintf(file, ",%s", table->names[column]);
    for (const bench_row *row = table->row; row < table->row + table->rows; row++) {
        fprintf(file, "\n%s%s%" PRIu64, row->name ? row->name : "", row->name ? "," : "",
                row->bytes);
        for (int column = 0; column < table->columns; column++)
            fprintf(file, ",%.6f", row->values[column]);
    }
    fputc('\n', file);
}
