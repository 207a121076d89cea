// Package policy compiles the selectors and globs of an ImagePolicy, so that matching a pod is fast.
package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
)

// Policy is a compiled ImagePolicy.
type Policy struct {
	Name string
	// Spec is a copy of the policy's spec, without any invalid requirements in its selectors.
	Spec v1alpha1.ImagePolicySpec
	// Err says what is invalid. The policy applies without that part, which never makes it more lenient.
	Err error

	// NamespaceKeys and PodKeys are the keys of the labels that the selectors look at.
	NamespaceKeys, PodKeys []string

	namespaces, pods labels.Selector
	images           imageref.Filter
	exceptions       []exception
}

type exception struct {
	v1alpha1.Exception
	glob imageref.Glob
}

// Compile never fails; see Policy.Err.
func Compile(source *v1alpha1.ImagePolicy) *Policy {
	p := &Policy{Name: source.Name, Spec: *source.Spec.DeepCopy()}
	p.namespaces = p.compileSelector("namespaceSelector", &p.Spec.NamespaceSelector)
	p.pods = p.compileSelector("podSelector", &p.Spec.PodSelector)
	p.NamespaceKeys, p.PodKeys = keysOf(p.namespaces), keysOf(p.pods)
	var err error
	p.images, err = Filter(p.Spec.Includes, p.Spec.Excludes)
	p.Err = errors.Join(p.Err, err)
	for _, each := range p.Spec.Exceptions {
		if glob, err := imageref.ParseGlob(string(each.Image)); err != nil {
			p.Err = errors.Join(p.Err, fmt.Errorf("exceptions: %w", err))
		} else {
			p.exceptions = append(p.exceptions, exception{each, glob})
		}
	}
	return p
}

// compileSelector drops invalid requirements, which can only widen what is selected.
func (p *Policy) compileSelector(field string, source *metav1.LabelSelector) labels.Selector {
	invalid := func(part metav1.LabelSelector) bool {
		_, err := metav1.LabelSelectorAsSelector(&part)
		if err != nil {
			p.Err = errors.Join(p.Err, fmt.Errorf("%s: %w", field, err))
		}
		return err != nil
	}
	for _, key := range slices.Sorted(maps.Keys(source.MatchLabels)) {
		if invalid(metav1.LabelSelector{MatchLabels: map[string]string{key: source.MatchLabels[key]}}) {
			delete(source.MatchLabels, key)
		}
	}
	source.MatchExpressions = slices.DeleteFunc(source.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool {
		return invalid(metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{r}})
	})
	selector, _ := metav1.LabelSelectorAsSelector(source) // all that is left is valid
	return selector
}

func keysOf(selector labels.Selector) (keys []string) {
	requirements, _ := selector.Requirements()
	for _, requirement := range requirements {
		keys = append(keys, requirement.Key())
	}
	return keys
}

// Filter compiles the globs of a spec.
func Filter(includes, excludes []v1alpha1.Glob) (imageref.Filter, error) {
	return imageref.ParseFilter(texts(includes), texts(excludes))
}

func texts(globs []v1alpha1.Glob) []string {
	result := make([]string, len(globs))
	for i, glob := range globs {
		result[i] = string(glob)
	}
	return result
}

// Selects reports whether the policy applies to a pod, given its namespace's labels and its own.
func (p *Policy) Selects(namespace, pod labels.Labels) bool {
	return p.namespaces.Matches(namespace) && p.pods.Matches(pod)
}

// Includes reports whether the policy applies to the image.
func (p *Policy) Includes(ref imageref.Ref) bool {
	return p.images.Match(ref)
}

// SelectsNamespace reports whether the policy may apply to pods in a namespace with these labels.
func (p *Policy) SelectsNamespace(namespace labels.Labels) bool {
	return p.namespaces.Matches(namespace)
}

// SelectsPod is Selects for a namespace that is known to be selected.
func (p *Policy) SelectsPod(pod labels.Labels) bool { return p.pods.Matches(pod) }

// CapturesTemplates reports whether the policy also covers workloads that have no pod. The field is absent if the CRD is
// older than the manager.
func (p *Policy) CapturesTemplates() bool { return ptr.Deref(p.Spec.CaptureTemplates, true) }

// Strict reports whether the policy holds pods back, and so fails closed.
func (p *Policy) Strict() bool {
	return p.Spec.Mode == v1alpha1.ModeWait || p.Spec.Mode == v1alpha1.ModeEnforce
}

// Rescues reports whether the policy hands out stored copies at all.
func (p *Policy) Rescues() bool {
	return p.Spec.Rescue == v1alpha1.RescuePublic || p.Spec.Rescue == v1alpha1.RescueAll
}

// Excepts reports whether an exception that has not expired covers the image in the namespace.
func (p *Policy) Excepts(ref imageref.Ref, namespace string, now time.Time) bool {
	return slices.ContainsFunc(p.exceptions, func(e exception) bool {
		return (e.Namespace == "" || e.Namespace == namespace) && (e.Expires == nil || now.Before(e.Expires.Time)) && e.glob.Match(ref)
	})
}
