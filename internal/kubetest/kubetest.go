// Package kubetest runs parts of the manager against a real API server that has no kubelet and no
// controllers, so a test plays those itself.
package kubetest

import (
	"context"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/workload"
	"github.com/imagevault/imagevault/test/lab"
)

// Server is an API server with the shipped CRDs.
type Server struct {
	client.Client
	Config *rest.Config
}

var shared = lab.Shared(func(t lab.T) *Server {
	ctrl.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})))
	env := &envtest.Environment{
		CRDDirectoryPaths:     []string{lab.CRDs(t)},
		ErrorIfCRDPathMissing: true,
		UseExistingCluster:    new(false),
		ControlPlane: envtest.ControlPlane{
			Etcd:      &envtest.Etcd{Path: lab.Tool(t, "etcd")},
			APIServer: &envtest.APIServer{Path: lab.Tool(t, "kube-apiserver")},
		},
		ControlPlaneStartTimeout: 2 * time.Minute,
	}
	env.ControlPlane.APIServer.Configure().Set("feature-gates", "ImageVolume=true")
	restConfig, err := env.Start()
	if err != nil {
		_ = env.ControlPlane.Stop() // it runs already if only a CRD was refused
		t.Fatalf("start the API server: %v", err)
	}
	t.Cleanup(func() { _ = env.Stop() })
	c, err := client.New(restConfig, client.Options{Scheme: kube.NewScheme()})
	if err != nil {
		t.Fatalf("connect to the API server: %v", err)
	}
	return &Server{c, restConfig}
})

// Start returns the package's API server, and removes imagevault's objects from it after the test.
// TestMain must call lab.Main.
func Start(t testing.TB) *Server {
	s := shared(t)
	t.Cleanup(func() {
		for _, kind := range []string{"ImagePolicy", "ExportSchedule", "ClusterImageExport", "ImageStore", "ClusterImage"} {
			s.removeAll(t, kind)
		}
	})
	return s
}

// removeAll also strips finalizers, since no manager is left to do so.
func (s *Server) removeAll(t testing.TB, kind string) {
	ctx, like, left := context.Background(), &metav1.PartialObjectMetadata{}, &metav1.PartialObjectMetadataList{}
	like.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(kind))
	left.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(kind + "List"))
	assert.NoError(t, s.DeleteAllOf(ctx, like))
	assert.NoError(t, s.List(ctx, left))
	for _, object := range left.Items {
		like.Name = object.Name
		assert.NoError(t, s.Patch(ctx, like.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))))
	}
}

// Namespace creates a namespace whose pods and workloads go with the test.
func (s *Server) Namespace(t testing.TB, labels map[string]string) string {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-", Labels: labels}}
	s.Add(t, namespace)
	t.Cleanup(func() {
		assert.NoError(t, s.DeleteAllOf(context.Background(), &corev1.Pod{}, client.InNamespace(namespace.Name), client.GracePeriodSeconds(0)))
		assert.NoError(t, s.DeleteAllOf(context.Background(), &v1alpha1.ImageRequest{}, client.InNamespace(namespace.Name)))
		assert.NoError(t, s.DeleteAllOf(context.Background(), &v1alpha1.ImageReport{}, client.InNamespace(namespace.Name)))
		for _, kind := range workload.TemplateKinds() {
			assert.NoError(t, s.DeleteAllOf(context.Background(), kind.Object, client.InNamespace(namespace.Name), client.PropagationPolicy(metav1.DeletePropagationBackground)))
		}
	})
	return namespace.Name
}

// Add creates objects.
func (s *Server) Add(t testing.TB, objects ...client.Object) {
	t.Helper()
	for _, object := range objects {
		require.NoError(t, s.Create(t.Context(), object))
	}
}

// Run starts a manager, which stops with the test or when the returned function is called.
func (s *Server) Run(t testing.TB, namespace string, server webhook.Server, setup func(context.Context, ctrl.Manager) error) (stop func()) {
	t.Helper()
	mgr, err := ctrl.NewManager(s.Config, ctrl.Options{
		Scheme:        kube.NewScheme(),
		Cache:         kube.CacheOptions(namespace),
		Metrics:       metricsserver.Options{BindAddress: "0"},
		WebhookServer: server,
		Controller:    config.Controller{SkipNameValidation: new(true)},
	})
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	require.NoError(t, setup(ctx, mgr))
	go func() {
		defer close(stopped)
		assert.NoError(t, mgr.Start(ctx))
	}()
	stop = func() { cancel(); <-stopped }
	t.Cleanup(stop)
	return stop
}
