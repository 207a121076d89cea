package kube

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
)

// PatchStatus writes the status of after if it differs from before. It fails with a conflict if
// someone else wrote in between, so a decision made on a stale copy never lands.
func PatchStatus(ctx context.Context, c client.Client, before, after client.Object) error {
	if equality.Semantic.DeepEqual(before, after) {
		return nil
	}
	return c.Status().Patch(ctx, after, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

// SetReady sets the Ready condition of an object that is at the given generation.
func SetReady(conditions *[]metav1.Condition, generation int64, status metav1.ConditionStatus, reason, message string) {
	DropDefaultReady(conditions)
	meta.SetStatusCondition(conditions, metav1.Condition{
		Type: v1alpha1.ConditionReady, Status: status, Reason: reason, Message: message, ObservedGeneration: generation,
	})
}

// DropDefaultReady removes the Ready condition that the CRD sets by default. Its transition time is a placeholder,
// 1970, which SetStatusCondition would keep for as long as the condition's status stays the same.
func DropDefaultReady(conditions *[]metav1.Condition) {
	if Ready(*conditions).LastTransitionTime.Unix() == 0 {
		meta.RemoveStatusCondition(conditions, v1alpha1.ConditionReady)
	}
}

// Sentence ends a text with one full stop.
func Sentence(text string) string { return strings.TrimSuffix(strings.TrimSpace(text), ".") + "." }

// Ready returns the Ready condition, or the zero value.
func Ready(conditions []metav1.Condition) metav1.Condition {
	if ready := meta.FindStatusCondition(conditions, v1alpha1.ConditionReady); ready != nil {
		return *ready
	}
	return metav1.Condition{}
}
