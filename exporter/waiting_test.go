package exporter

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/wire"
)

// podLog is what a Job has logged so far.
type podLog struct {
	mutex sync.Mutex
	text  []byte
	// ended makes a stream that follows the log end with it.
	ended atomic.Bool
}

func (l *podLog) Write(text []byte) (int, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.text = append(l.text, text...)
	return len(text), nil
}

func (l *podLog) read() []byte {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return bytes.Clone(l.text)
}

// addNode adds a node whose kubelet serves a log to the API server.
func (f *fixture) addNode(output *podLog) string {
	kubelet := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sent := 0
		_ = wait.PollUntilContextCancel(r.Context(), 10*time.Millisecond, true, func(context.Context) (bool, error) {
			n, err := w.Write(output.read()[sent:])
			sent += n
			w.(http.Flusher).Flush()
			return output.ended.Load() || r.URL.Query().Get("follow") == "" || f.t.Context().Err() != nil, err
		})
	}))
	f.t.Cleanup(kubelet.Close)
	address := kubelet.Listener.Addr().(*net.TCPAddr)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{GenerateName: "node-"}, Status: corev1.NodeStatus{
		Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address.IP.String()}},
		DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(address.Port)}},
	}}
	f.Add(f.t, node)
	return node.Name
}

// carryOut runs the real code of the Job, on a new directory in place of the store.
func (j job) carryOut(ctx context.Context, logger *log.Logger) wire.Report {
	run := func(order wire.Order) wire.Report {
		encoded, err := order.Encode()
		assert.NoError(j.f.t, err)
		return wire.Run(ctx, j.f.t, encoded, logger)
	}
	order := j.order
	order.Store = backend.Location{Directory: j.f.t.TempDir()}
	order.StoreID = run(wire.Order{Task: wire.Probe, Store: order.Store}).StoreID
	report := run(order)
	report.StoreID = j.order.StoreID
	return report
}

// newRegistryFixture has one slot, and returns the host of a registry that Jobs can reach.
func newRegistryFixture(t *testing.T, registry http.HandlerFunc) (*fixture, string) {
	server := httptest.NewServer(registry)
	t.Cleanup(server.Close)
	host := server.Listener.Addr().String()
	return newReadyFixture(t, func(spec *v1alpha1.ImageStoreSpec) {
		spec.MaxConcurrentJobs = 1
		spec.Registries = []v1alpha1.Registry{{Host: host, PlainHTTP: true}}
	}), host
}

func waitOf(image *v1alpha1.ClusterImage) *metav1.Condition {
	return meta.FindStatusCondition(image.Status.Conditions, v1alpha1.ConditionWaiting)
}

func TestImageSaysWhatItsJobWaitsFor(t *testing.T) {
	output, briefOver := &podLog{}, make(chan struct{})
	f, host := newRegistryFixture(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.Contains(r.URL.Path, "/brief/"):
			select {
			case <-briefOver:
			case <-r.Context().Done():
			}
		case strings.Contains(r.URL.Path, "/slow/"):
			<-r.Context().Done()
		}
		w.WriteHeader(http.StatusNotFound)
	})
	images := f.addBacklog(host+"/brief:1", host+"/slow:1")
	j := f.nextJob(wire.Export)
	require.Len(t, j.order.Images, 2)
	j.Spec.Template.Spec.NodeName = f.addNode(output)
	j.run(ourContainer(corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}))
	ctx, interrupt := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer interrupt()
	running.Go(func() { j.carryOut(ctx, log.New(output, "", 0)) })

	kubetest.Eventually(t, "both waits are logged", func() bool { return bytes.Count(output.read(), []byte(`"waiting"`)) >= 2 })
	// The manager may not look before this wait is over.
	kubetest.EditStatus(t, f, images[0], func(image *v1alpha1.ClusterImage) {
		meta.SetStatusCondition(&image.Status.Conditions, metav1.Condition{Type: v1alpha1.ConditionWaiting, Status: metav1.ConditionTrue, Reason: "JobWaits"})
	})
	close(briefOver)
	kubetest.Await(t, f, images[0], func(image *v1alpha1.ClusterImage) bool { return waitOf(image) == nil })
	slow := kubetest.Await(t, f, images[1], func(image *v1alpha1.ClusterImage) bool { return waitOf(image) != nil })
	assert.Contains(t, waitOf(slow).Message, fmt.Sprintf("Job %s is waiting for %s", j.Name, host))

	require.NoError(t, f.Delete(t.Context(), j.Job, client.PropagationPolicy(metav1.DeletePropagationBackground)))
	slow = kubetest.Await(t, f, slow, func(image *v1alpha1.ClusterImage) bool { return image.Status.Job != j.Name })
	assert.Nil(t, waitOf(slow), "the wait ends with the Job")
}
