#include "host/context.h"

const char *iris_last_error(void)
{
    return iris_error_text();
}

const char *iris_status_name(iris_status status)
{
#define NAMED(constant) [constant] = #constant
    static const char *const names[] = {NAMED(IRIS_OK),
                                        NAMED(IRIS_ERR_ARGUMENT),
                                        NAMED(IRIS_ERR_MEMORY),
                                        NAMED(IRIS_ERR_MISMATCH),
                                        NAMED(IRIS_ERR_TIMEOUT),
                                        NAMED(IRIS_ERR_PEER),
                                        NAMED(IRIS_ERR_UNSUPPORTED),
                                        NAMED(IRIS_ERR_SYSTEM),
                                        NAMED(IRIS_ERR_DRIVER),
                                        NAMED(IRIS_ERR_NOT_FOUND),
                                        NAMED(IRIS_ERR_CANCELLED),
                                        NAMED(IRIS_ERR_BUSY),
                                        NAMED(IRIS_PENDING)};
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "not an iris_status";
}

const char *iris_version(void)
{
    return IRIS_VERSION;
}

static void name_call(const iris_logger *logger, const iris_settings *settings, const char *call)
{
    iris_settings_name_options(settings);
    iris_error_prefix("%s: ", call);
    iris_log(logger, IRIS_LOG_INFO, "%s", iris_error_text());
}

iris_status iris_report_as(const iris_logger *logger, const iris_settings *settings,
                           const char *call, iris_status status)
{
    name_call(logger, settings, call);
    iris_error_prefix("rank %d: ", logger->rank);
    return status;
}

iris_status iris_report_failure(const iris_context *ctx, const char *call, iris_status status)
{
    if (!ctx || !ctx->shared) {
        iris_error_prefix("%s: ", call);
        return status;
    }
    /* After an abort, that is why a wait has given up. */
    if ((status == IRIS_ERR_PEER || status == IRIS_ERR_TIMEOUT) && iris_abort_reason(&ctx->comm))
        status = iris_check_not_aborted(&ctx->comm);
    if (!iris_is_team(ctx))
        return iris_report_as(&ctx->logger, &ctx->settings, call, status);
    name_call(&ctx->logger, &ctx->settings, call);
    iris_error_prefix("rank %d, as rank %d of a team of %d: ", ctx->logger.rank, ctx->rank,
                      ctx->size);
    return status;
}
