// The Go library's driver; see ../README.md.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"safetimer"
)

var kinds = map[error]string{
	safetimer.ErrUnavailable: "unavailable",
	safetimer.ErrTimeout:     "timeout",
	context.DeadlineExceeded: "timeout",
	safetimer.ErrNotGated:    "not-gated",
	safetimer.ErrRefused:     "refused",
	safetimer.ErrEnded:       "ended",
	safetimer.ErrProtocol:    "protocol",
}

type driver struct {
	agent  safetimer.Agent
	member *safetimer.Member
	watch  *safetimer.Watch
	role   *safetimer.Role
}

func main() {
	var d driver
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		answer, err := d.obey(context.Background(), strings.Fields(input.Text()))
		if err == nil {
			fmt.Println("ok", answer)
		}
		for kind, word := range kinds {
			if errors.Is(err, kind) {
				fmt.Println("error", word, err)
			}
		}
	}
}

func (d *driver) obey(ctx context.Context, words []string) (answer string, err error) {
	switch words[0] {
	case "agent":
		d.agent = safetimer.Agent{RunDir: words[1], Patience: millis(words[2])}
	case "attach":
		me, err := d.agent.Attach(ctx)
		if err != nil {
			return "", err
		}
		d.member = me
		return join(me.Name, me.Host, me.Incarnation, me.Timeout.Milliseconds()), nil
	case "heartbeat":
		proven, err := d.member.Heartbeat(ctx)
		return join(proven), err
	case "extend":
		err = d.member.Extend(ctx, millis(words[1]))
	case "check":
		if len(words) > 2 {
			return show(d.agent.CheckIncarnation(ctx, words[1], words[2]))
		}
		return show(d.agent.Check(ctx, words[1]))
	case "watch":
		d.watch, err = d.agent.Watch(ctx)
	case "next":
		return show(d.watch.Next(ctx))
	case "acquire":
		if d.role, err = d.acquire(ctx, words); err == nil {
			answer = join(d.role.Epoch)
		}
	case "yield":
		<-d.role.Yield()
		answer = d.role.Reason()
	case "end":
		<-d.role.Done()
		answer = d.role.Err().Error()
	case "release":
		err = d.role.Release()
	case "crowd":
		answer = join(d.crowd(ctx))
	}
	return answer, err
}

func (d *driver) acquire(ctx context.Context, words []string) (*safetimer.Role, error) {
	if len(words) == 2 {
		return d.member.Acquire(ctx, words[1])
	}
	ctx, cancel := context.WithTimeout(ctx, millis(words[3]))
	defer cancel()
	priority, _ := strconv.Atoi(words[2])
	return d.member.AcquireWithPriority(ctx, words[1], uint8(priority))
}

func (d *driver) crowd(ctx context.Context) (well int) {
	outcomes := make(chan bool, 8)
	for i := 0; i < cap(outcomes); i++ {
		go func() {
			extended := d.member.Extend(ctx, time.Minute) == nil
			proven, _ := d.member.Heartbeat(ctx)
			report, err := d.agent.Check(ctx, d.member.Name)
			outcomes <- extended && proven && err == nil && report.Verdict != safetimer.Dead
		}()
	}
	for i := 0; i < cap(outcomes); i++ {
		if <-outcomes {
			well++
		}
	}
	return well
}

func millis(word string) time.Duration {
	count, _ := strconv.Atoi(word)
	return time.Duration(count) * time.Millisecond
}

func show(event safetimer.Event, err error) (string, error) {
	switch it := event.(type) {
	case safetimer.Report:
		return join(it.Verdict, it.Member, it.Host, it.Incarnation, it.Cause, it.Reason), err
	case safetimer.Holder:
		return join("role", it.Role, it.Host, it.Incarnation, it.Epoch), err
	}
	return "", err
}

func join(values ...any) string {
	for i, value := range values {
		if value == "" || value == uint64(0) {
			values[i] = "-"
		}
	}
	return strings.TrimSpace(fmt.Sprintln(values...))
}
