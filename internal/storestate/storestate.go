// Package storestate changes the parts of an ImageStore's status that every kind of Job depends on: whether
// the store is ready, and which registries are paused. Its functions do no I/O.
package storestate

import (
	"maps"
	"path"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

const (
	// ReasonProbing is the reason of Ready while no Job has tried the store's settings.
	ReasonProbing   = "Probing"
	reasonSuspended = "Suspended"

	shortestProbeDelay = 3 * time.Second
	longestProbeDelay  = 5 * time.Minute

	// maxPaused bounds the store's status. Past it, the pause that ends first is dropped.
	maxPaused = 100
)

// SetCondition sets any condition but Ready.
func SetCondition(store *v1alpha1.ImageStore, kind string, status metav1.ConditionStatus, reason, message string, now time.Time) {
	meta.SetStatusCondition(&store.Status.Conditions, metav1.Condition{
		Type: kind, Status: status, Reason: reason, Message: message, LastTransitionTime: metav1.NewTime(now),
	})
}

// SetReady sets the Ready condition for the store's current generation.
func SetReady(store *v1alpha1.ImageStore, status metav1.ConditionStatus, reason, message string, now time.Time) {
	kube.SetReady(&store.Status.Conditions, store.Generation, status, reason, message, now)
}

// SettingsSeen withdraws Ready if it was about other settings than those with this fingerprint. A
// fault says that no Job could use the store, for example because its Secret is missing.
func SettingsSeen(store *v1alpha1.ImageStore, fingerprint string, fault *work.Fault, now time.Time) {
	status := &store.Status
	if fault == nil && status.ProbedSettings == fingerprint {
		ready := kube.Ready(status.Conditions)
		SetReady(store, ready.Status, ready.Reason, ready.Message, now) // it holds for this generation too
		return
	}
	status.ProbedSettings = ""
	status.NextProbeAt = nil
	switch {
	case fault != nil:
		SetReady(store, metav1.ConditionFalse, fault.Reason, fault.Message, now)
	case store.Spec.Suspend:
		SetReady(store, metav1.ConditionUnknown, reasonSuspended, "The store cannot be probed until spec.suspend is false.", now)
	default:
		SetReady(store, metav1.ConditionUnknown, ReasonProbing, "Waiting for a Job to prove that it can write and read the store.", now)
	}
}

// Probed records that a Job has written and read the store with this ID. Others are the cluster's ImageStores, one of
// which may show that a new ID is that of a replica.
func Probed(store *v1alpha1.ImageStore, id, fingerprint string, others []v1alpha1.ImageStore, now time.Time) {
	status := &store.Status
	if status.ID != "" && status.ID != id {
		replaced(store, copiedUntil(status.ID, id, others), now)
	}
	status.ID = id
	status.Location = Location(store)
	status.ProbedSettings = fingerprint
	status.NextProbeAt = nil
	status.NextPruneAt = nil // new keys may have the right to delete
	SetReady(store, metav1.ConditionTrue, "Probed", "A Job wrote to the store and read it back.", now)
}

// copiedUntil returns the time up to which the store with one ID is known to have all of the store with another, or nil.
func copiedUntil(fromID, toID string, stores []v1alpha1.ImageStore) *metav1.Time {
	for i := range stores {
		if replica := &stores[i]; replica.Status.ID == toID && replica.Status.Replication.SourceID == fromID && !replica.AwaitsRecheck() {
			return replica.Status.Replication.LastSyncTime
		}
	}
	return nil
}

// replaced records what the store pointed at until now.
func replaced(store *v1alpha1.ImageStore, copiedUntil *metav1.Time, now time.Time) {
	store.Status.Previous = &v1alpha1.PreviousStore{ID: store.Status.ID, Location: store.Status.Location, CopiedUntil: copiedUntil}
	if copiedUntil == nil {
		SetCondition(store, v1alpha1.ConditionRefilling, metav1.ConditionTrue, work.StoreChanged, "This is another or an emptied store, so every image is exported again.", now)
		return
	}
	SetCondition(store, v1alpha1.ConditionRefilling, metav1.ConditionFalse, "Moved",
		"The store has moved to its replica. Only images that were exported after "+copiedUntil.UTC().Format(time.RFC3339)+" are exported again.", now)
}

// Location describes where a store's spec points.
func Location(store *v1alpha1.ImageStore) string {
	var location, endpoint string
	switch s3, azure := store.Spec.S3, store.Spec.Azure; {
	case s3 != nil:
		location, endpoint = "s3://"+path.Join(s3.Bucket, s3.Prefix), s3.Endpoint
	case azure != nil:
		location, endpoint = "azure://"+path.Join(azure.Account, azure.Container, azure.Prefix), azure.Endpoint
	case store.Spec.Volume != nil:
		location = "PersistentVolumeClaim " + store.Spec.Volume.ClaimName
	}
	if endpoint != "" {
		location += " at " + endpoint
	}
	return location
}

// Failed stops all other Jobs, except those that free a full store, until a probe succeeds. Probes get rarer the longer the fault lasts.
func Failed(store *v1alpha1.ImageStore, fault work.Fault, fingerprint string, now time.Time) {
	status := &store.Status
	SetReady(store, metav1.ConditionFalse, fault.Reason, fault.Message, now)
	failingFor := now.Sub(kube.Ready(status.Conditions).LastTransitionTime.Time)
	status.ProbedSettings = fingerprint
	status.NextProbeAt = &metav1.Time{Time: now.Add(min(max(failingFor/2, shortestProbeDelay), longestProbeDelay))}
}

// Full reports whether the store is not ready only because it has no room. Jobs can then still delete from it.
func Full(store *v1alpha1.ImageStore) bool {
	ready := kube.Ready(store.Status.Conditions)
	return ready.Reason == string(backend.Full) && store.Status.ID != "" && !store.Ready()
}

// Pause keeps credentials away from a registry that has limited their rate. It shortens no pause.
func Pause(store *v1alpha1.ImageStore, pause work.Pause, now time.Time) {
	logins := pause.Logins
	if len(logins) == 0 {
		logins = map[string]int{"": pause.Seconds}
	}
	paused := store.Status.PausedRegistries
	for _, login := range slices.Sorted(maps.Keys(logins)) {
		until := metav1.NewTime(now.Add(time.Duration(logins[login]) * time.Second))
		i := slices.IndexFunc(paused, func(r v1alpha1.PausedRegistry) bool { return r.Host == pause.Host && r.Login == login })
		if i < 0 {
			paused = append(paused, v1alpha1.PausedRegistry{Host: pause.Host, Login: login, Until: until})
		} else if paused[i].Until.Before(&until) {
			paused[i].Until = until
		}
	}
	slices.SortStableFunc(paused, func(a, b v1alpha1.PausedRegistry) int { return b.Until.Compare(a.Until.Time) })
	store.Status.PausedRegistries = paused[:min(len(paused), maxPaused)]
}

// EndPauses removes the pauses that are over, and sets the timer for the others.
func EndPauses(store *v1alpha1.ImageStore, timer *kube.Timer) {
	store.Status.PausedRegistries = slices.DeleteFunc(store.Status.PausedRegistries,
		func(r v1alpha1.PausedRegistry) bool { return timer.DueOrRequeue(r.Until.Time) })
}
