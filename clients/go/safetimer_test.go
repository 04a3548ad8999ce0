package safetimer

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"path/filepath"
	"testing"
	"time"
)

// mock answers one request with this text, and then hands over the connection.
func mock(t *testing.T, text string) (Agent, <-chan net.Conn) {
	agent := Agent{RunDir: t.TempDir(), Patience: time.Minute}
	listener, err := net.Listen("unix", filepath.Join(agent.RunDir, "control.sock"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	served := make(chan net.Conn, 1)
	go func() {
		if conn, err := listener.Accept(); err == nil {
			bufio.NewReader(conn).ReadString('\n')
			io.WriteString(conn, text)
			served <- conn
		}
	}()
	return agent, served
}

func TestAnErrorComesWithSuspect(t *testing.T) {
	agent, _ := mock(t, `{"reply":"answer","about":{"verdict":"dead"}}`+"\n")
	report, err := agent.Check(context.Background(), "db")
	if !errors.Is(err, ErrProtocol) || report.Verdict != Suspect {
		t.Fatal(report, err)
	}
}

func TestCancellingEndsACallAndHangsUp(t *testing.T) {
	agent, served := mock(t, "")
	ctx, cancel := context.WithCancel(context.Background())
	failed := make(chan error)
	go func() {
		_, err := agent.Check(ctx, "db")
		failed <- err
	}()
	conn := <-served
	cancel()
	if err := <-failed; !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	if _, err := conn.Read(make([]byte, 1)); err != io.EOF {
		t.Fatal(err)
	}
}

func TestAWatchOutlivesTheContextOfOneCall(t *testing.T) {
	agent, served := mock(t, `{"reply":"wait","millis":null}`+"\n"+`{"reply":"event",`)
	watch, err := agent.Watch(context.Background())
	if err != nil {
		t.Fatal(err)
	}
	conn := <-served
	defer conn.Close()
	brief, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
	defer cancel()
	if _, err := watch.Next(brief); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
	io.WriteString(conn, `"event":"role","role":"db"}`+"\n")
	if event, err := watch.Next(context.Background()); event != (Holder{Role: "db"}) {
		t.Fatal(event, err)
	}
	time.AfterFunc(10*time.Millisecond, func() { watch.Close() })
	if _, err := watch.Next(context.Background()); !errors.Is(err, net.ErrClosed) {
		t.Fatal(err)
	}
}
