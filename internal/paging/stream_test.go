package paging

import (
	"bufio"
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
)

// A list that passed for whole would let the sweep expire the images of the workloads that it lacks.
func TestAListThatIsCutShortIsAnError(t *testing.T) {
	sent := &corev1.PodList{
		ListMeta: metav1.ListMeta{ResourceVersion: "7", Continue: "more"},
		Items:    []corev1.Pod{{ObjectMeta: metav1.ObjectMeta{Name: "first"}}, {ObjectMeta: metav1.ObjectMeta{Name: "second"}}},
	}
	encoded, err := runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), sent)
	require.NoError(t, err)
	for length := range len(encoded) + 1 {
		got := &corev1.PodList{}
		got.ListMeta, err = readList(bufio.NewReader(bytes.NewReader(encoded[:length])), &corev1.Pod{}, func(pod runtime.Object) {
			got.Items = append(got.Items, *pod.(*corev1.Pod))
		})
		if err == nil || length == len(encoded) {
			require.NoError(t, err)
			require.Equal(t, sent, got, "after %d bytes", length)
		}
	}
}
