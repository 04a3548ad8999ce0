package safetimer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// Role is a role that this member holds until the incarnation ends. Goroutines may share it.
type Role struct {
	// Epoch is greater than that of every earlier holder. It is zero under the sent rule.
	Epoch uint64

	conn          *connection
	patience      time.Duration
	yielding      sync.Once
	yielded, done chan struct{}
	reason        string
	err           error
}

// Acquire stands by until this member holds the role. It withdraws if the context ends first; after
// that the context has no effect.
func (m *Member) Acquire(ctx context.Context, role string) (*Role, error) {
	return m.AcquireWithPriority(ctx, role, 100)
}

// AcquireWithPriority is like [Member.Acquire], whose priority is 100. The standby with the highest
// takes a vacant role.
func (m *Member) AcquireWithPriority(ctx context.Context, role string, priority uint8) (*Role, error) {
	conn, _, err := m.agent.open(ctx, "acquire", keys{"role": role, "priority": priority}, "wait")
	if err != nil {
		return nil, err
	}
	held := &Role{conn: conn, patience: m.agent.patience()}
	granted, err := conn.await(ctx, forever, "granted")
	if err != nil && err == ctx.Err() {
		err = fmt.Errorf("the role %s was not granted in time: %w", role, err)
	}
	if err == nil {
		held.Epoch = granted.optionalInteger("epoch")
		err = granted.err
	}
	if err != nil {
		conn.close()
		return nil, err
	}
	held.yielded, held.done = make(chan struct{}), make(chan struct{})
	go held.listen()
	return held, nil
}

// Yield is closed when the holder should stop: at a switchover, or at the end.
func (r *Role) Yield() <-chan struct{} { return r.yielded }

// Reason says why Yield is closed, for people. It is empty until then.
func (r *Role) Reason() string {
	select {
	case <-r.yielded:
		return r.reason
	default:
		return ""
	}
}

// Done is closed when the role is lost, or the agent has gone.
func (r *Role) Done() <-chan struct{} { return r.done }

// Err says why Done is closed. It is nil until then.
func (r *Role) Err() error {
	select {
	case <-r.done:
		return r.err
	default:
		return nil
	}
}

// Release gives the role up, which ends the incarnation. When it returns nil, the gate is shut.
func (r *Role) Release() error {
	defer r.conn.close()
	r.conn.send("leave", keys{"cause": "released"}, r.patience)
	timer := time.NewTimer(r.patience)
	defer timer.Stop()
	select {
	case <-r.done:
		if errors.Is(r.err, ErrEnded) {
			return nil
		}
		return r.err
	case <-timer.C:
		return ErrTimeout
	}
}

func (r *Role) listen() {
	for {
		notice, err := r.conn.await(context.Background(), forever, "yield")
		if err != nil {
			r.conn.close()
			r.err = err
			r.yield(err.Error())
			close(r.done)
			return
		}
		r.yield(optional[string](notice, "reason"))
	}
}

func (r *Role) yield(reason string) {
	r.yielding.Do(func() {
		r.reason = reason
		close(r.yielded)
	})
}
