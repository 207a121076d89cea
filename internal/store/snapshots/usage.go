package snapshots

import (
	"slices"
	"strings"
)

// Usage says who referred to an image when a snapshot was taken.
type Usage struct {
	// Namespaces is always complete.
	Namespaces []string `json:"namespaces,omitempty"`
	// Workloads is empty in the snapshots of earlier versions.
	Workloads []Workload `json:"workloads,omitempty"`
	// OmittedWorkloads counts those for which there was no room.
	OmittedWorkloads int `json:"omittedWorkloads,omitempty"`
}

// In reports whether a namespace referred to the image. The empty namespace stands for any, or none.
func (u Usage) In(namespace string) bool {
	return namespace == "" || slices.Contains(u.Namespaces, namespace)
}

// Workload is an object that referred to an image, itself or through its pods and revisions.
type Workload struct {
	// Namespace is empty for a node, another cluster-scoped object or the list of additional images.
	Namespace string `json:"namespace,omitempty"`
	Kind      string `json:"kind"`
	Name      string `json:"name,omitempty"`
	// Running is true if one of its pods had started the image, and had not ended.
	Running bool `json:"running"`
}

// String is Kind/name.
func (w Workload) String() string { return strings.TrimSuffix(w.Kind+"/"+w.Name, "/") }

// MissingImage is an image that was selected for a snapshot, but could not be exported.
type MissingImage struct {
	// Reference is as it was written, and may be invalid.
	Reference string `json:"reference"`
	Reason    string `json:"reason"`
	Usage
}

// Scope is the part of a cluster that a snapshot was asked to cover. The zero Scope is all of it.
type Scope struct {
	Namespaces         []string `json:"namespaces,omitempty"`
	ExcludedNamespaces []string `json:"excludedNamespaces,omitempty"`
	Includes           []string `json:"includes,omitempty"`
	Excludes           []string `json:"excludes,omitempty"`
}

// Covers reports whether the workloads of a namespace were read.
func (s Scope) Covers(namespace string) bool {
	return (len(s.Namespaces) == 0 || slices.Contains(s.Namespaces, namespace)) && !slices.Contains(s.ExcludedNamespaces, namespace)
}

// String describes the scope for messages.
func (s Scope) String() string {
	text := "all namespaces"
	if len(s.Namespaces) > 0 {
		text = "only " + strings.Join(s.Namespaces, ", ")
	}
	if len(s.Includes) > 0 {
		text += ", and only images that match " + strings.Join(s.Includes, ", ")
	}
	if without := slices.Concat(s.ExcludedNamespaces, s.Excludes); len(without) > 0 {
		text += ", without " + strings.Join(without, ", ")
	}
	return text
}
