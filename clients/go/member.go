package safetimer

import (
	"context"
	"errors"
	"sync"
	"time"
)

// Member is the incarnation that this process belongs to. Goroutines may share it, and it needs no
// closing.
type Member struct {
	Name        string
	Host        string        // This host's name in the cluster.
	Incarnation string        // For peers to pass to [Agent.CheckIncarnation].
	Timeout     time.Duration // The cluster's timeout.

	agent    Agent
	attached time.Time
	mutex    sync.Mutex
	// The least that the agent's clock can have read at attached, in microseconds.
	clockThen int64
}

// Attach finds the member that this process belongs to. It must be running under "safetimer run".
func (a Agent) Attach(ctx context.Context) (*Member, error) {
	got, err := a.call(ctx, "attach", nil, "attached")
	if err != nil {
		return nil, err
	}
	member := &Member{
		Name:        field[string](got, "member"),
		Host:        field[string](got, "host"),
		Incarnation: field[string](got, "incarnation"),
		Timeout:     time.Duration(got.integer("timeout_ms")) * time.Millisecond,
		agent:       a,
		attached:    got.received,
		clockThen:   int64(got.integer("clock_us")),
	}
	if got.err != nil {
		return nil, got.err
	}
	return member, nil
}

// Heartbeat sends a heartbeat, and reports whether it was proven before the lease lapsed. False with
// no error is final: the gate is shut. It does not move the deadline of [Member.Extend].
func (m *Member) Heartbeat(ctx context.Context) (bool, error) {
	err := m.call(ctx, "heartbeat", nil, "proven")
	if errors.Is(err, ErrEnded) {
		return false, nil
	}
	return err == nil, err
}

// Extend fences the member after span (1 ms to 24 hours), counted from this call, unless it is
// called again by then. The gate obeys the earlier of this deadline and the proven lease. If it is
// too late, the error is [ErrEnded].
func (m *Member) Extend(ctx context.Context, span time.Duration) error {
	elapsed := time.Since(m.attached).Microseconds()
	m.mutex.Lock()
	from := m.clockThen + elapsed
	m.mutex.Unlock()
	return m.call(ctx, "extend", keys{"from_us": from, "millis": max(0, span.Milliseconds())}, "extended")
}

func (m *Member) call(ctx context.Context, request string, with keys, answer string) error {
	got, err := m.agent.call(ctx, request, with, answer)
	if err != nil {
		return err
	}
	then := int64(got.integer("clock_us")) - got.received.Sub(m.attached).Microseconds() - 1
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.clockThen = max(m.clockThen, then)
	return got.err
}
