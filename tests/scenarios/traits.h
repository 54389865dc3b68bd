/* The words of list.h. */
#ifndef TESTS_TRAITS_H
#define TESTS_TRAITS_H

#define ON(count) (1U << (count))
#define SEVERAL (ON(2) | ON(3) | ON(8))
#define ALL_COUNTS (ON(1) | SEVERAL)

enum trait {
    CPU_ONLY = 1,
    STAND_IN_ONLY = 2,
    PROCESSES_ONLY = 4,
    LAUNCHES = 8, /* starts its own ranks, as many as the count */
    LARGE = 16    /* too large for a sanitizer or a stand-in */
};

#endif
