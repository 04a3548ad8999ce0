package safetimer

import (
	"context"
	"sync"
)

// Event is a [Report] or a [Holder]. Later versions may add more.
type Event interface{ event() }

// Holder says who holds a role.
type Holder struct {
	Role        string
	Host        string // Empty if the role is vacant.
	Incarnation string // Empty if the role is vacant.
	Epoch       uint64 // Zero if the role is vacant, and under the sent rule.
}

func (Report) event() {}
func (Holder) event() {}

// Watch gives the present verdicts and holders, then each change. Goroutines may share it.
type Watch struct {
	reading sync.Mutex
	conn    *connection
}

// Watch starts a watch, which the caller must close. The context covers only the start.
func (a Agent) Watch(ctx context.Context) (*Watch, error) {
	conn, _, err := a.open(ctx, "watch", nil, "wait")
	if err != nil {
		return nil, err
	}
	return &Watch{conn: conn}, nil
}

// Next blocks until the next event. After an error other than the context's, start a new watch.
// Once the watch is closed, the error is [net.ErrClosed].
func (w *Watch) Next(ctx context.Context) (Event, error) {
	w.reading.Lock()
	defer w.reading.Unlock()
	for {
		got, err := w.conn.await(ctx, forever, "event")
		if err != nil {
			return nil, err
		}
		var event Event
		switch field[string](got, "event") {
		case "alive", "suspect", "dead":
			event, _ = got.report("event")
		case "role":
			event = Holder{
				Role:        field[string](got, "role"),
				Host:        optional[string](got, "host"),
				Incarnation: optional[string](got, "incarnation"),
				Epoch:       got.optionalInteger("epoch"),
			}
		}
		if got.err != nil {
			return nil, got.err
		}
		if event != nil {
			return event, nil
		}
	}
}

// Close ends the watch, and any call of Next.
func (w *Watch) Close() error {
	return w.conn.socket.Close()
}
