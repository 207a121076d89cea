package kube

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// OnEveryReplica is a manager.Runnable that runs whether or not this replica is the leader.
type OnEveryReplica func(context.Context) error

// Start implements manager.Runnable.
func (run OnEveryReplica) Start(ctx context.Context) error { return run(ctx) }

// NeedLeaderElection implements manager.LeaderElectionRunnable.
func (OnEveryReplica) NeedLeaderElection() bool { return false }

// EnqueueOne maps every event to the same request, for a reconciler that handles all its objects at once.
func EnqueueOne() handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Name: Name}}}
	})
}
