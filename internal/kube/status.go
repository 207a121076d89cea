package kube

import (
	"context"
	"strings"
	"time"
	"unicode"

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
func SetReady(conditions *[]metav1.Condition, generation int64, status metav1.ConditionStatus, reason, message string, now time.Time) {
	// The CRD's default condition has 1970 as a placeholder, which would stay for as long as its status does.
	if Ready(*conditions).LastTransitionTime.Unix() == 0 {
		meta.RemoveStatusCondition(conditions, v1alpha1.ConditionReady)
	}
	meta.SetStatusCondition(conditions, metav1.Condition{
		Type: v1alpha1.ConditionReady, Status: status, Reason: reason, Message: message,
		ObservedGeneration: generation, LastTransitionTime: metav1.NewTime(now),
	})
}

// ReadyIn returns the status of the Ready condition of an object in this phase.
func ReadyIn(phase v1alpha1.Phase) metav1.ConditionStatus {
	if phase == v1alpha1.PhaseExported {
		return metav1.ConditionTrue
	}
	return metav1.ConditionFalse
}

// Sentence ends a text with one full stop.
func Sentence(text string) string { return strings.TrimSuffix(strings.TrimSpace(text), ".") + "." }

// PlainText keeps a message that quotes a registry from moving a terminal's cursor.
func PlainText(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }), " ")
}

// Ready returns the Ready condition, or the zero value.
func Ready(conditions []metav1.Condition) metav1.Condition {
	if ready := meta.FindStatusCondition(conditions, v1alpha1.ConditionReady); ready != nil {
		return *ready
	}
	return metav1.Condition{}
}
