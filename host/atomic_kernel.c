#include "atomic_kernel.h"

#include <iris/kernel.h>

IRIS_KERNEL(iris_atomic_kernel, iris_atomic_args, args)
{
    const iris_device *dev = &args->dev;
    const iris_site_ site = iris_site_at_("", "", 0);
    const enum iris_rmw_ op = (enum iris_rmw_)args->op;
    if (iris_is_remote_(dev, args->peer))
        dev->status_page_->old = iris_remote_atomic_(dev, site, args->word, args->bytes, args->peer,
                                                     op, args->value, args->expected, 1);
    else
        dev->status_page_->old =
            iris_apply_atomic_(iris_reach_(dev, site, args->word, args->bytes, args->peer, 1),
                               args->bytes, op, args->value, args->expected);
}
