// Package podpatch builds the JSON patches with which imagevault gates pods and pins their images. It sends none.
package podpatch

import (
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/inventory"
)

// Patch is a JSON patch. It names single fields, so it preserves those that our Go types do not know.
type Patch []operation

type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

// JSON encodes the patch.
func (p Patch) JSON() []byte {
	data, _ := json.Marshal(p) // plain data always encodes
	return data
}

// AddGate adds imagevault's scheduling gate.
func AddGate(pod *inventory.Pod) Patch {
	gate := corev1.PodSchedulingGate{Name: v1alpha1.SchedulingGate}
	if pod.Gates == 0 {
		return Patch{{"add", "/spec/schedulingGates", []any{gate}}}
	}
	return Patch{{"add", "/spec/schedulingGates/-", gate}}
}

// LiftGate removes imagevault's scheduling gate. The patch fails if the gate has moved, or the pod has
// been replaced by another of the same name.
func LiftGate(pod *inventory.Pod) Patch {
	path := fmt.Sprint("/spec/schedulingGates/", pod.GateIndex())
	return Patch{
		{"test", "/metadata/uid", pod.UID},
		{"test", path + "/name", v1alpha1.SchedulingGate},
		{"remove", path, nil},
	}
}

// ReplaceImage changes one image. The patch fails if someone else has changed it.
func ReplaceImage(image inventory.ContainerImage, with string) Patch {
	path := fmt.Sprintf("/spec/%s/%d/image", image.Field, image.Index)
	if image.Field == inventory.FieldVolumes {
		path += "/reference"
	}
	return Patch{{"test", path, image.Written}, {"replace", path, with}}
}
