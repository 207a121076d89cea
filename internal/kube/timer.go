package kube

import "time"

// Timer fixes the time of one reconcile, and collects the earliest time at which another is needed.
type Timer struct {
	Now time.Time
	// Next is zero if nothing has asked for another reconcile.
	Next time.Time
}

// RequeueAt asks for another reconcile at the given time, or earlier.
func (t *Timer) RequeueAt(at time.Time) {
	if t.Next.IsZero() || at.Before(t.Next) {
		t.Next = at
	}
}

// DueOrRequeue returns true if the given time has come, and otherwise asks for another reconcile then.
func (t *Timer) DueOrRequeue(at time.Time) bool {
	if !at.After(t.Now) {
		return true
	}
	t.RequeueAt(at)
	return false
}
