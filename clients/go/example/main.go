// Run it on each host with "safetimer run --restart -- ./example".
package main

import (
	"context"
	"log"
	"time"

	"safetimer"
)

func main() {
	ctx, agent := context.Background(), safetimer.Agent{}
	me, err := agent.Attach(ctx)
	if err != nil {
		log.Fatal(err)
	}
	role, err := me.Acquire(ctx, "scheduler")
	if err != nil {
		log.Fatal(err)
	}
	defer role.Release()
	log.Printf("%s leads in epoch %d", me.Name, role.Epoch)
	for {
		select {
		case <-role.Yield():
			return
		case <-time.After(200 * time.Millisecond):
		}
		// If this loop hangs, the kernel mutes the process, and a standby takes over.
		if proven, _ := me.Heartbeat(ctx); !proven || me.Extend(ctx, 5*time.Second) != nil {
			return
		}
		if worker, _ := agent.Check(ctx, "worker"); worker.Verdict == safetimer.Dead {
			log.Print("reassigning its jobs")
		} else {
			log.Print("leaving the worker alone")
		}
	}
}
