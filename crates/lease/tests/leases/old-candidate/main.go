// Command old-candidate competes for a Lease with client-go 0.26, the last version that waits for
// its own lease duration and ignores the Lease's.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

func main() {
	kubeconfig := flag.String("kubeconfig", "", "the cluster and the credentials")
	name := flag.String("lease", "", "the Lease, in the namespace default")
	duration := flag.Duration("duration", 15*time.Second, "its own lease duration")
	flag.Parse()

	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		log.Fatal(err)
	}
	leaderelection.RunOrDie(context.Background(), leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  meta.ObjectMeta{Namespace: "default", Name: *name},
			Client:     coordination.NewForConfigOrDie(config),
			LockConfig: resourcelock.ResourceLockConfig{Identity: "old-candidate"},
		},
		LeaseDuration: *duration,
		RenewDeadline: *duration * 2 / 3,
		RetryPeriod:   200 * time.Millisecond,
		Callbacks: leaderelection.LeaderCallbacks{
			OnNewLeader:      func(leader string) { fmt.Println("the leader is", leader) },
			OnStartedLeading: func(context.Context) { fmt.Println("leading") },
			OnStoppedLeading: func() { fmt.Println("deposed") },
		},
	})
}
