package coverage

import (
	"cmp"
	"slices"

	"github.com/opencontainers/go-digest"
)

// State says whether an image is backed up.
type State string

// The states are those that a Tally counts.
const (
	BackedUp    State = "BackedUp"
	NotSelected State = "NotSelected"
	Missing     State = "Missing"
)

// states is indexed by backupState.
var states = []State{BackedUp, NotSelected, Missing}

// Worse returns the state that counts where two uses of an image differ.
func (s State) Worse(other State) State {
	if slices.Index(states, other) > slices.Index(states, s) {
		return other
	}
	return s
}

// Use is a workload that refers to an image.
type Use struct {
	// Namespace is empty for nodes, additional images and cluster-scoped objects.
	Namespace string `json:"namespace,omitempty"`
	// Workload is Kind/name, "nodes" or "additionalImages".
	Workload string `json:"workload"`
	// Image is the reference that the workload has.
	Image string `json:"image"`
	// RunningDigest is what nodes report under a bare tag. A workload has a Use for each.
	RunningDigest string `json:"runningDigest,omitempty"`
	// Pods counts those that have not finished. It is 0 if only a template has the image.
	Pods  int   `json:"pods"`
	State State `json:"state"`
}

type useKey struct {
	image, namespace, workload string
	running                    digest.Digest
}

type useCount struct {
	state   backupState
	pods    int
	lastPod string
}

// useIndex collects the uses that a survey sees. A nil index collects nothing.
type useIndex struct{ found map[useKey]*useCount }

// add takes the name of a pod, or "" for a template.
func (u *useIndex) add(key useKey, state backupState, pod string) {
	if u == nil {
		return
	}
	count := u.found[key]
	if count == nil {
		count = &useCount{}
		u.found[key] = count
	}
	count.state = max(count.state, state)
	if pod != "" && pod != count.lastPod { // several containers of a pod may have the image
		count.pods++
		count.lastPod = pod
	}
}

// byImage leaves out a template whose own pods have the image, unless it lacks a backup that they have.
func (u *useIndex) byImage() map[string][]Use {
	ofPods := map[useKey]backupState{}
	for key, count := range u.found {
		if key.running = ""; count.pods > 0 {
			ofPods[key] = max(ofPods[key], count.state)
		}
	}
	uses := map[string][]Use{}
	for key, count := range u.found {
		if state, hasPods := ofPods[key]; count.pods > 0 || !hasPods || count.state > state {
			uses[key.image] = append(uses[key.image], Use{key.namespace, key.workload, key.image, key.running.String(), count.pods, states[count.state]})
		}
	}
	for _, each := range uses {
		slices.SortFunc(each, func(a, b Use) int {
			return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Workload, b.Workload), cmp.Compare(a.RunningDigest, b.RunningDigest))
		})
	}
	return uses
}
