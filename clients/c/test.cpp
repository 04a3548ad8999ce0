// What needs no agent: NULL, results after a failure, and the layout that Rust and C must share.

#include <cassert>
#include <cstring>
#include <memory>
#include <string>
#include <thread>

#include <safetimer.h>

namespace {

const safetimer_agent absent{"/nonexistent", 0};

bool message_has(const std::string &text) {
    return std::string(safetimer_message()).find(text) != std::string::npos;
}

// Shows that the library writes every field of a result, and nothing after it.
template <typename Result> struct Guarded {
    Result result;
    unsigned char after = 0xff;
    Guarded() {
        std::memset(&result, 0xff, sizeof result);
    }
};

void a_failure_leaves_suspect_and_null() {
    Guarded<safetimer_report> report;
    assert(safetimer_check(&absent, "db", nullptr, &report.result) == SAFETIMER_UNAVAILABLE);
    assert(message_has("/nonexistent/control.sock"));
    assert(report.result.verdict == SAFETIMER_SUSPECT);
    assert(report.result.reason[sizeof report.result.reason - 1] == 0 && report.after == 0xff);

    Guarded<safetimer_event> event;
    assert(safetimer_watch_next(nullptr, 0, &event.result) == SAFETIMER_INVALID);
    assert(event.result.holder.epoch == 0 && event.after == 0xff);

    Guarded<safetimer_member *> member;
    assert(safetimer_attach(&absent, &member.result) == SAFETIMER_UNAVAILABLE);
    std::unique_ptr<safetimer_member, decltype(&safetimer_member_free)> owned(
        member.result, safetimer_member_free);
    assert(!owned);
}

void null_is_never_a_crash() {
    safetimer_report report;
    safetimer_role *role;
    assert(safetimer_check(&absent, nullptr, nullptr, &report) == SAFETIMER_INVALID);
    assert(safetimer_check(&absent, "db", nullptr, nullptr) == SAFETIMER_INVALID);
    assert(safetimer_heartbeat(nullptr) == SAFETIMER_INVALID);
    assert(safetimer_extend(nullptr, 1) == SAFETIMER_INVALID);
    assert(safetimer_acquire(nullptr, "db", 100, 0, &role) == SAFETIMER_INVALID);
    assert(safetimer_role_wait(role, 0) == SAFETIMER_LOST && safetimer_epoch(role) == 0);
    assert(safetimer_release(role) == SAFETIMER_OK && !safetimer_name(nullptr));
    safetimer_member_free(nullptr);
    safetimer_watch_close(nullptr);
}

void each_thread_has_its_own_message() {
    safetimer_heartbeat(nullptr);
    std::thread([] {
        assert(*safetimer_message() == 0);
        const std::string run_dir(5000, 'x');
        const safetimer_agent agent{run_dir.c_str(), 0};
        safetimer_watch *watch;
        assert(safetimer_watch_open(&agent, &watch) == SAFETIMER_UNAVAILABLE);
        assert(std::strlen(safetimer_message()) == 1023);
    }).join();
    assert(message_has("NULL"));
}

} // namespace

int main() {
    a_failure_leaves_suspect_and_null();
    null_is_never_a_crash();
    each_thread_has_its_own_message();
}
