package inventory

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientfeatures "k8s.io/client-go/features"
	featurestesting "k8s.io/client-go/features/testing"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// expireOnce answers the first request for a further page as an API server does once etcd has been compacted.
type expireOnce struct {
	http.RoundTripper
	expired *atomic.Bool
}

func (e expireOnce) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Query().Get("continue") == "" || e.expired.Swap(true) {
		return e.RoundTripper.RoundTrip(r)
	}
	answer := httptest.NewRecorder()
	answer.Header().Set("Content-Type", "application/json")
	answer.WriteHeader(http.StatusGone)
	fmt.Fprint(answer, `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Expired","code":410}`)
	return answer.Result(), nil
}

func TestPodWatchMissesNoPodWhenItsListExpires(t *testing.T) {
	const pods = 510
	featurestesting.SetFeatureDuringTest(t, clientfeatures.WatchListClient, false)
	server := kubetest.Start(t)
	namespace := server.Namespace(t, nil)
	for range pods {
		server.Add(t, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "pod-"},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "registry.test/app:1"}}},
		})
	}
	config, expired := rest.CopyConfig(server.Config), &atomic.Bool{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return expireOnce{next, expired} })
	mgr, err := ctrl.NewManager(config, ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
	require.NoError(t, err)
	watch, err := newPodInformer(mgr, NewParser(Installation{}))
	require.NoError(t, err)
	go watch.RunWithContext(t.Context())

	require.True(t, cache.WaitForCacheSync(t.Context().Done(), watch.HasSynced))
	require.True(t, expired.Load())
	require.Len(t, watch.GetStore().ListKeys(), pods)
}
