//go:build bench

package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/kubetest"
)

// etcdOperation is an operation of a transaction, in the JSON of etcd's gateway.
type etcdOperation map[string]map[string][]byte

// putInEtcd stores objects until the end of the benchmark, many times faster than the API server would take them.
// The key of each is the prefix and its name. It sets their resource versions.
func putInEtcd[T client.Object](b *testing.B, c client.Client, prefix string, objects []T, encode func(T) ([]byte, error)) {
	const perTransaction = 100
	key := func(object T) []byte { return []byte(prefix + object.GetName()) }
	// The API server's cache learns of the changes in order.
	lookUpLast := func(of []T) error {
		last := of[len(of)-1].DeepCopyObject().(client.Object)
		return c.Get(context.Background(), client.ObjectKeyFromObject(last), last, &client.GetOptions{Raw: &metav1.GetOptions{ResourceVersion: "0"}})
	}
	b.Cleanup(func() {
		// The API server and its watchers need minutes to drop a large cluster, so they get it in steps.
		for step := range slices.Chunk(objects, 20*perTransaction) {
			for batch := range slices.Chunk(step, perTransaction) {
				var deletes []etcdOperation
				for _, object := range batch {
					deletes = append(deletes, etcdOperation{"request_delete_range": {"key": key(object)}})
				}
				transact(b, deletes)
			}
			kubetest.Eventually(b, "the API server has dropped the objects", func() bool { return apierrors.IsNotFound(lookUpLast(step)) })
		}
	})
	for batch := range slices.Chunk(objects, perTransaction) {
		var puts []etcdOperation
		for _, object := range batch {
			value, err := encode(object)
			require.NoError(b, err)
			puts = append(puts, etcdOperation{"request_put": {"key": key(object), "value": value}})
		}
		revision := transact(b, puts)
		for _, object := range batch {
			object.SetResourceVersion(revision)
		}
	}
	kubetest.Eventually(b, "the API server has read the objects", func() bool { return lookUpLast(objects) == nil })
}

// transact calls the test cluster's etcd, on the loopback of the cluster's own network namespace.
func transact(b *testing.B, operations []etcdOperation) (revision string) {
	request, err := json.Marshal(map[string]any{"success": operations})
	require.NoError(b, err)
	response, err := http.Post("http://127.0.0.1:2379/v3/kv/txn", "application/json", bytes.NewReader(request))
	require.NoError(b, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(b, err)
	require.Equal(b, http.StatusOK, response.StatusCode, "%s", body)
	var answer struct{ Header struct{ Revision string } }
	require.NoError(b, json.Unmarshal(body, &answer))
	return answer.Header.Revision
}
