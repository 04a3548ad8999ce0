package safetimer

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"time"
)

const (
	version            = 1
	maxReply           = 65536
	maxAnnouncedMillis = 60 * 60 * 1000
	forever            = 100 * 365 * 24 * time.Hour
)

// failure has a message of its own, and is one of the package's errors.
type failure struct {
	kind    error
	message string
}

func (f failure) Error() string { return f.message }
func (f failure) Unwrap() error { return f.kind }

// connection carries one request and its replies. One goroutine may read while others send or close.
type connection struct {
	socket   net.Conn
	unread   []byte
	received time.Time
}

func dial(ctx context.Context, runDir string) (*connection, error) {
	if runDir == "" {
		runDir = os.Getenv("SAFETIMER_RUN_DIR")
	}
	if runDir == "" {
		runDir = "/run/safetimer"
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	path := filepath.Join(runDir, "control.sock")
	// This never waits: a full backlog is an error.
	socket, err := net.Dial("unix", path)
	if err != nil {
		advice := "start `safetimer agent`, or point SAFETIMER_RUN_DIR at its run directory"
		message := fmt.Sprintf("no agent is listening on %s (%v); %s", path, errors.Unwrap(err), advice)
		return nil, failure{ErrUnavailable, message}
	}
	return &connection{socket: socket}, nil
}

func (c *connection) close() {
	_ = c.socket.Close()
}

// send ignores errors: an agent that turns a connection away says why first, and the next read
// finds that.
func (c *connection) send(request string, with keys, patience time.Duration) {
	message := keys{"version": version, "request": request}
	maps.Copy(message, with)
	_ = c.socket.SetWriteDeadline(time.Now().Add(patience))
	_ = json.NewEncoder(c.socket).Encode(message)
}

// await skips to a reply of this kind, within the limit plus the time that the agent announces.
func (c *connection) await(ctx context.Context, limit time.Duration, kind string) (*reply, error) {
	defer context.AfterFunc(ctx, func() { _ = c.socket.SetReadDeadline(time.Unix(1, 0)) })()
	deadline, announced := time.Now().Add(limit), time.Duration(0)
	for {
		got, err := c.read(ctx, deadline.Add(announced))
		if err != nil {
			return nil, err
		}
		switch field[string](got, "reply") {
		case kind:
			return got, nil
		case "wait":
			announced = time.Duration(min(got.optionalInteger("millis"), maxAnnouncedMillis)) * time.Millisecond
		case "refused":
			err = failure{ErrRefused, field[string](got, "message")}
		case "ungated":
			err = failure{ErrNotGated, field[string](got, "message")}
		case "ended":
			err = fmt.Errorf("%w (%s): %s", ErrEnded, field[string](got, "cause"), field[string](got, "reason"))
		}
		if got.err != nil {
			return nil, got.err
		}
		if err != nil {
			return nil, err
		}
	}
}

func (c *connection) read(ctx context.Context, deadline time.Time) (*reply, error) {
	for {
		line, rest, whole := bytes.Cut(c.unread, []byte("\n"))
		if len(line) >= maxReply {
			return nil, fmt.Errorf("%w: a reply is longer than %d bytes", ErrProtocol, maxReply)
		}
		if whole {
			c.unread = rest
			return parse(line, c.received)
		}
		if err := c.fill(ctx, deadline); err != nil {
			return nil, err
		}
	}
}

// fill may return early, with nothing read.
func (c *connection) fill(ctx context.Context, deadline time.Time) error {
	// In this order, so that the deadline cannot undo the context's interruption.
	_ = c.socket.SetReadDeadline(deadline)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if !time.Now().Before(deadline) {
		return ErrTimeout
	}
	var buffer [4096]byte
	count, err := c.socket.Read(buffer[:])
	switch {
	case err == nil:
		c.unread, c.received = append(c.unread, buffer[:count]...), time.Now()
	case errors.Is(err, net.ErrClosed):
		return net.ErrClosed
	case !errors.Is(err, os.ErrDeadlineExceeded):
		return failure{ErrUnavailable, "the agent closed the connection"}
	}
	return nil
}
