package schedule

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
)

// runOf reads a letter: C is complete, a digit lacks that many images, F has no snapshot and A is active. D is
// complete but being deleted, and E complete but at the store's earlier location. R failed when the store was pointed
// elsewhere, but the store has come back to its snapshot.
func runOf(letter rune) run {
	export := &v1alpha1.ClusterImageExport{Spec: v1alpha1.ClusterImageExportSpec{Store: "default"}, Status: v1alpha1.ClusterImageExportStatus{
		Phase: v1alpha1.PhaseExported, Succeeded: 1, CompletionTime: &metav1.Time{}, Snapshot: &v1alpha1.SnapshotStatus{StoreID: "present"},
	}}
	switch status := &export.Status; letter {
	case 'C':
	case 'A':
		*status = v1alpha1.ClusterImageExportStatus{Phase: v1alpha1.PhaseExporting}
	case 'F':
		*status = v1alpha1.ClusterImageExportStatus{Phase: v1alpha1.PhaseFailed, CompletionTime: &metav1.Time{}}
	case 'D':
		export.DeletionTimestamp = &metav1.Time{}
	case 'E':
		status.Snapshot.StoreID = "earlier"
	case 'R':
		status.Phase = v1alpha1.PhaseFailed
		status.Succeeded = 0
		status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionReady, Reason: v1alpha1.ReasonStoreReplaced}}
	default:
		status.Phase = v1alpha1.PhaseFailed
		status.Failed = letter - '0'
	}
	return run{ClusterImageExport: export}
}

func TestARunIsReplacedOnlyByOnesAsGood(t *testing.T) {
	store := &v1alpha1.ImageStore{ObjectMeta: metav1.ObjectMeta{Name: "default"}, Status: v1alpha1.ImageStoreStatus{ID: "present"}}
	// left takes the runs newest first, and blanks those that go.
	left := func(letters string, keepLast *int32) string {
		var runs []run
		for _, letter := range letters {
			runs = append(runs, runOf(letter))
		}
		marked := strings.Split(letters, "")
		for _, r := range surplus(runs, keepLast, store) {
			marked[slices.Index(runs, r)] = "-"
		}
		return strings.Join(marked, "")
	}
	for letters, want := range map[string]string{
		"CCCC":    "CC--",
		"ACC":     "ACC",
		"FFFFCC":  "F---CC",
		"AFFC":    "AF-C",
		"CF":      "C-",
		"1111CCC": "11--CC-",
		"99129C":  "991--C",
		"C111C":   "C1--C",
		"CC1":     "CC-",
		"DDCC":    "DDCC",
		"EECC":    "EECC",
		"CCEE":    "CCEE",
		"FRRR":    "FRRR",
		"CCCR":    "CC-R",
	} {
		assert.Equal(t, want, left(letters, new(int32(2))), letters)
	}
	assert.Equal(t, "F-111CCC-", left("FF111CCCF", nil), "without keepLast, only runs without a snapshot go")
}
