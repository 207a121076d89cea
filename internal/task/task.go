// Package task is the seam between a store's loop and the kinds of Job. Each package below it plans Jobs,
// defines their orders and results, carries them out inside the Job, and records what they report.
package task

import (
	"context"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"

	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/runner"
)

// Task owns one or a few related kinds of Job. The store's loop owns the slots, the priorities, and saving the
// store's status. It calls a Task for several stores at once, but never twice at once for one store.
type Task interface {
	// Kinds are the kinds of Job whose outcomes Finish gets.
	Kinds() []Kind
	// Plan returns the Jobs to start now, within the slots. It is called even if there are none. The Jobs
	// are started even if it also returns an error.
	Plan(ctx context.Context, store *Store, slots Slots) (Plan, error)
	// Finish records how a Job ended. It is called again if the loop fails before it has deleted the Job.
	Finish(ctx context.Context, store *Store, outcome *jobs.Outcome) error
}

// Finalizer is a Task that keeps a finalizer on the ImageStore. SyncFinalizer runs first, so that no other
// error can block it. If it returns true, the reconcile ends there.
type Finalizer interface {
	SyncFinalizer(ctx context.Context, store *Store) (stop bool, err error)
}

// Updater is a Task that keeps some status current. Update runs after Finish and before any Plan.
type Updater interface {
	Update(ctx context.Context, store *Store) error
}

// Installer is a Task with indexes, metrics or reconcilers of its own. It may add watches to the store's loop.
type Installer interface {
	Install(ctx context.Context, mgr ctrl.Manager, cluster *Cluster, loop *builder.Builder) error
}

// Kind is a kind of Job.
type Kind struct {
	// Name goes into the Job's name, a label and the order.
	Name   string
	Effect Effect
	// Run is the code that runs inside the Job.
	Run runner.Func
}

// Effect is what a kind of Job does to the store. Tasks use it to keep out of each other's way.
type Effect int

const (
	// Writes adds to the store.
	Writes Effect = iota
	// Preemptible only checks, so it can be stopped at any time and done again.
	Preemptible
	// ReleasesImages deletes the holds of the ClusterImages that are its subjects.
	ReleasesImages
	// ReleasesSnapshot deletes a snapshot and its holds.
	ReleasesSnapshot
	// Prunes deletes the data that no hold keeps.
	Prunes
)

// Slots counts the Jobs that a Task may start. All are zero while the store is suspended.
type Slots struct {
	// Free is zero unless the store is ready.
	Free int
	// Reserved is how many of the last free slots are kept, so that a new image gets a Job at once.
	Reserved int
	// FreeWhileNotReady takes the place of Free while the store is not ready.
	FreeWhileNotReady int
	// Preemptible says that no slot is free, and that one has a Job which an Urgent Plan would stop.
	Preemptible bool
	// Reclaimable says that a Plan may start a Job in place of one that it stops.
	Reclaimable bool
}

// Spare is the number of slots for work that can wait.
func (s Slots) Spare() int { return s.Free - s.Reserved }

// Plan is what a Task wants to happen now.
type Plan struct {
	// Stop has Jobs of the Task to delete before any is started. Finish is not called for them.
	Stop []Stop
	Jobs []Job
	// Urgent asks the loop to free the slot that is Preemptible, and to call Plan again.
	Urgent bool
	// Exclusive keeps the Tasks of lower priority from being asked.
	Exclusive bool
}

// Stop is an active Job to delete.
type Stop struct {
	Job *jobs.Job
	// Why is for the log.
	Why string
}

// Job is a Job to start. The loop saves the store's status first, so a Task may note the Job's name there.
type Job struct {
	jobs.Request
	// Claim, if set, marks the Job's subjects just before it is created, and may complete the request. If it
	// returns false, there is nothing left to do. The Job is created even if it also returns an error.
	Claim func(ctx context.Context, request *jobs.Request) (start bool, err error)
}

// NewJob names a Job of this kind.
func (k Kind) NewJob(order any, subjects ...jobs.Subject) Job {
	return Job{Request: jobs.Request{Name: jobs.NewName(k.Name), Kind: k.Name, Order: order, Subjects: subjects}}
}

// PlanOf returns the Plan with these Jobs.
func PlanOf(jobs ...Job) Plan { return Plan{Jobs: jobs} }

// RetainHint ends the message of a deletion that cannot go on.
const RetainHint = " To let the object go and keep what has not been released yet, set spec.deletionPolicy to Retain."
