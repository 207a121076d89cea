package inventory

import (
	"maps"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"
	"k8s.io/apimachinery/pkg/types"

	"github.com/imagevault/imagevault/internal/imageref"
)

// gracePeriod is how long after its last container ends an image still counts as running in a namespace.
const gracePeriod = time.Hour

// Runs tracks which images run in which namespace, or recently did. Policies let those images pass, so
// that an evicted pod can always be replaced.
type Runs struct {
	mutex   sync.RWMutex
	runs    map[runKey]run
	sweptAt time.Time
}

type runKey struct {
	namespace string
	ref       imageref.Ref
	// owner is set in the entries that remember which digest a controller's pods have pinned a tag to.
	owner types.UID
}

// keyOf drops a tag that stands beside a digest. The node ignores such a tag, so the run proves nothing about it.
func keyOf(namespace string, ref imageref.Ref) runKey {
	if ref.Digest != "" {
		ref.Tag = ""
	}
	return runKey{namespace: namespace, ref: ref}
}

func pinKeyOf(pod *Pod, ref imageref.Ref) runKey {
	ref.Digest = ""
	return runKey{pod.Namespace, ref, pod.Owner}
}

type run struct {
	containers int
	endedAt    time.Time
	digest     digest.Digest
}

func (r run) recent(now time.Time) bool { return r.containers > 0 || now.Sub(r.endedAt) < gracePeriod }

// Recent reports whether the image runs in the namespace, or did within the grace period.
func (r *Runs) Recent(namespace string, ref imageref.Ref, now time.Time) bool {
	return r.get(keyOf(namespace, ref)).recent(now)
}

// RecentlyEnded reports whether the image ran in the namespace within the grace period, but no longer does.
func (r *Runs) RecentlyEnded(namespace string, ref imageref.Ref, now time.Time) bool {
	found := r.get(keyOf(namespace, ref))
	return found.recent(now) && found.containers == 0
}

// SiblingDigest returns the digest to which other pods of the same controller recently pinned the tag, if any.
func (r *Runs) SiblingDigest(pod *Pod, tag imageref.Ref, now time.Time) digest.Digest {
	if found := r.get(pinKeyOf(pod, tag)); pod.Owner != "" && found.recent(now) {
		return found.digest
	}
	return ""
}

func (r *Runs) get(key runKey) run {
	r.mutex.RLock()
	defer r.mutex.RUnlock()
	return r.runs[key]
}

func (r *Runs) podChanged(old, current *Pod, now time.Time) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.runs == nil {
		r.runs = map[runKey]run{}
	}
	switch {
	case current == nil:
	case current.EndedAt.IsZero():
		r.count(current, 1, time.Time{})
	default:
		r.count(current, 0, current.EndedAt)
	}
	if old != nil && old.EndedAt.IsZero() {
		r.count(old, -1, now)
	}
	if now.Sub(r.sweptAt) > gracePeriod {
		maps.DeleteFunc(r.runs, func(_ runKey, each run) bool { return !each.recent(now) })
		r.sweptAt = now
	}
}

// count adds delta to the number of containers of each image that the pod has started.
func (r *Runs) count(pod *Pod, delta int, endedAt time.Time) {
	update := func(key runKey, pinned digest.Digest) {
		entry := r.runs[key]
		entry.containers += delta
		if delta >= 0 {
			entry.digest = pinned
		}
		if endedAt.After(entry.endedAt) {
			entry.endedAt = endedAt
		}
		r.runs[key] = entry
	}
	for _, image := range pod.Images {
		if !image.Started || image.Err != nil || pod.Mirror { // anyone can create a mirror pod
			continue
		}
		update(keyOf(pod.Namespace, image.Ref), "")
		if pod.Owner != "" && image.Ref.Tag != "" && image.Ref.Digest != "" {
			update(pinKeyOf(pod, image.Ref), image.Ref.Digest)
		}
	}
}
