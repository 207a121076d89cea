package webhook

import (
	"fmt"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
)

// indexOwed indexes the ClusterImages that were never exported, by the namespace that brought them.
const indexOwed = "webhook.owed"

func owedTo(object any) ([]string, error) {
	record := object.(*v1alpha1.ClusterImage)
	if namespace := record.Labels[v1alpha1.LabelFirstSeenIn]; namespace != "" && record.Status.Digest == "" {
		return []string{namespace}, nil
	}
	return nil, nil
}

// atLimit reports whether a namespace gets no more records for images that no node has started. The
// cache lags, so a burst can pass the limit by a few.
func (m *memory) atLimit(namespace string) bool {
	if m.MaxPendingImages <= 0 {
		return false
	}
	owed, _ := m.images.GetIndexer().IndexKeys(indexOwed, namespace) // it fails only for an index that does not exist
	return len(owed) >= m.MaxPendingImages
}

// mayRecord reports whether a use may bring a new record. What really runs always does.
func (m *memory) mayRecord(u imagestate.Use) bool { return u.Started || !m.atLimit(u.Namespace) }

func (m *memory) limitNotice(namespace string) string {
	return fmt.Sprintf("namespace %s is at its limit of %d images that wait for an export or have failed (see: kubectl get clusterimages -l %s=%s)",
		namespace, m.MaxPendingImages, v1alpha1.LabelFirstSeenIn, namespace)
}
