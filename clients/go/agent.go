// Package safetimer is the client of SafeTimer, a failure detector that says "dead" only with proof.
//
// Any process can check and watch through an [Agent]. One that was started by "safetimer run" can
// also attach to its own [Member], to send heartbeats, set a deadline and hold a [Role].
package safetimer

import (
	"context"
	"errors"
	"time"
)

// A call fails with its context's error, or with one that [errors.Is] one of these. No failure says
// that another member is dead.
var (
	ErrUnavailable = errors.New("no agent listens, or it closed the connection")
	ErrTimeout     = errors.New("no answer came from the agent in time")
	ErrNotGated    = errors.New("this process was not started by `safetimer run`")
	ErrRefused     = errors.New("the agent refused the request")
	ErrEnded       = errors.New("this member has ended")
	ErrProtocol    = errors.New("cannot understand the agent")
)

// Agent is this host's agent. The zero value is ready to use. It holds no connection, so goroutines
// may share it, and it works across restarts of the agent.
type Agent struct {
	// RunDir defaults to $SAFETIMER_RUN_DIR, or else to /run/safetimer.
	RunDir string
	// Patience is how long a call waits beyond the time that the agent announces. It defaults to 5 s.
	Patience time.Duration
}

// Verdict is what is known of an incarnation.
type Verdict int

const (
	// Suspect means that nothing is proven. The incarnation may still be sending.
	Suspect Verdict = iota
	// Alive means that its heartbeats arrive.
	Alive
	// Dead means that its gate is closed for good.
	Dead
)

func (v Verdict) String() string {
	switch v {
	case Alive:
		return "alive"
	case Dead:
		return "dead"
	}
	return "suspect"
}

// Report is a verdict, and why it was given.
type Report struct {
	Verdict     Verdict
	Member      string
	Host        string // Empty if unknown.
	Incarnation string // Empty if unknown.
	Cause       string // A stable word for the reason.
	Reason      string
}

// Check gives the verdict on a name, which is dead only if every incarnation of it is. With an
// error, the verdict is [Suspect].
func (a Agent) Check(ctx context.Context, member string) (Report, error) {
	return a.check(ctx, member, keys{"member": member})
}

// CheckIncarnation is like [Agent.Check], but asks about one life of the member.
func (a Agent) CheckIncarnation(ctx context.Context, member, incarnation string) (Report, error) {
	return a.check(ctx, member, keys{"member": member, "incarnation": incarnation})
}

func (a Agent) check(ctx context.Context, member string, question keys) (Report, error) {
	answer, err := a.call(ctx, "is_dead", question, "answer")
	if err != nil {
		return Report{}, err
	}
	if answer.keys["about"] == nil {
		reason := "this host knows no such member or incarnation"
		return Report{Member: member, Cause: "unknown-member", Reason: reason}, nil
	}
	about := reply{keys: field[keys](answer, "about")}
	return about.report("verdict")
}

func (a Agent) patience() time.Duration {
	if a.Patience <= 0 {
		return 5 * time.Second
	}
	return min(a.Patience, forever)
}

func (a Agent) call(ctx context.Context, request string, with keys, answer string) (*reply, error) {
	conn, got, err := a.open(ctx, request, with, answer)
	if err == nil {
		conn.close()
	}
	return got, err
}

// open makes a request, and returns its connection once a reply of the kind first has come.
func (a Agent) open(ctx context.Context, request string, with keys, first string) (*connection, *reply, error) {
	conn, err := dial(ctx, a.RunDir)
	if err != nil {
		return nil, nil, err
	}
	conn.send(request, with, a.patience())
	got, err := conn.await(ctx, a.patience(), first)
	if err != nil {
		conn.close()
		return nil, nil, err
	}
	return conn, got, nil
}
