package scan

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// fixture is a namespace and a registry. Pods of other tests stay in the API server, so each scans its own namespace.
type fixture struct {
	*kubetest.Server
	t                        *testing.T
	namespace, host, storage string
	credentials              []distribution.Credential
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{Server: kubetest.Start(t), t: t, storage: t.TempDir()}
	f.namespace = f.Namespace(t, nil)
	f.host = lab.StartRegistryIn(t, f.storage).Host
	return f
}

func registries() *source.Client {
	return source.NewClient(distribution.Options{PlainHTTP: func(string) bool { return true }})
}

func (f *fixture) scan(cluster client.Reader) *Report {
	var started, checked atomic.Int64
	report, err := Run(f.t.Context(), Options{
		Cluster: cluster, Namespace: f.namespace, Registries: registries(),
		Credentials: func(context.Context, imageref.Ref) []distribution.Credential { return f.credentials },
		Started:     func(images int) { started.Store(int64(images)) }, Checked: func() { checked.Add(1) },
	})
	require.NoError(f.t, err)
	require.Equal(f.t, started.Load(), checked.Load())
	return report
}

// findings gives each image's state, reason and nodes, by the end of its reference.
func findings(report *Report) map[string]string {
	found := map[string]string{}
	for _, image := range report.Images {
		name, _, _ := strings.Cut(image.Reference[strings.LastIndex(image.Reference, "/")+1:], "@")
		found[name] = strings.Join(strings.Fields(fmt.Sprint(image.State, " ", image.Reason, " ", strings.Join(image.Nodes, ","))), " ")
	}
	return found
}

func (f *fixture) run(image, node, imageID string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, GenerateName: "pod-"},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "app", Image: image}}},
	}
	f.Add(f.t, pod)
	kubetest.EditStatus(f.t, f, pod, func(pod *corev1.Pod) {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", Image: image, ImageID: imageID}}
	})
	return pod
}

// pushAndRun returns the image by its digest.
func (f *fixture) pushAndRun(repository, node string) string {
	pulled := f.host + "/" + repository + "@" + lab.PushImage(f.t, f.host+"/"+repository+":1")
	f.run(f.host+"/"+repository+":1", node, pulled)
	return pulled
}

// front returns the host of a proxy to the registry. A request is passed on if before returns true.
func (f *fixture) front(before func(http.ResponseWriter, *http.Request) bool) string {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: f.host})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Contains(f.t, []string{http.MethodHead, http.MethodGet}, r.Method)
		assert.NotContains(f.t, r.URL.Path, "/blobs/")
		if before(w, r) {
			proxy.ServeHTTP(w, r)
		}
	}))
	f.t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestScanTellsWhatIsLostAndWhichNodesHaveIt(t *testing.T) {
	f := newFixture(t)
	f.pushAndRun("fine", "a")
	deleted := f.pushAndRun("deleted", "a")
	f.run(f.host+"/deleted:1", "b", deleted)
	f.run(f.host+"/deleted:1", "cannot-pull", "")
	require.NoError(t, crane.Delete(deleted))
	f.run(strings.Replace(deleted, "deleted", "pinned", 1), "b", strings.Replace(deleted, "deleted", "pinned", 1))
	f.pushAndRun("moved", "a")
	f.pushAndRun("moved", "b")
	require.NoError(t, crane.Delete(f.pushAndRun("replaced", "a")))
	f.pushAndRun("replaced", "b")
	f.pushAndRun("untagged", "a")
	require.NoError(t, os.RemoveAll(f.storage+"/docker/registry/v2/repositories/untagged/_manifests/tags/1"))

	index := lab.RandomIndex(t, "linux/amd64")
	f.run(f.host+"/hollow:1", "a", f.host+"/hollow@"+lab.Push(t, f.host+"/hollow:1", index))
	children, err := index.IndexManifest()
	require.NoError(t, err)
	require.NoError(t, crane.Delete(f.host+"/hollow@"+children.Manifests[0].Digest.String()))

	unasked := f.front(func(_ http.ResponseWriter, r *http.Request) bool { return assert.Fail(t, "asked for "+r.URL.Path) })
	someDigest := "sha256:" + strings.Repeat("a", 64)
	f.run(unasked+"/loaded:1", "b", someDigest)
	f.run(unasked+"/imported:1", "b", "docker.io/library/import-2026-01-02@"+someDigest)
	kubetest.EditStatus(t, f, f.run(unasked+"/finished:1", "a", ""), func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
	f.run("Not:valid:1", "a", "")

	broken := f.front(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusBadGateway)
		return false
	})
	lab.PushImage(t, f.host+"/custom:1")
	kubetest.AddCRD(t, f, "prometheuses.monitoring.coreos.com", "v1", "Prometheus", "Namespaced")
	f.Add(t, kubetest.CronJob(t, f.namespace, "nightly", f.host+"/never:1", ""),
		kubetest.Controller(t, f.namespace, "Deployment", "idle", broken+"/down:1", "replicas: 0"),
		kubetest.Object(t, f.namespace, `{apiVersion: monitoring.coreos.com/v1, kind: Prometheus, metadata: {name: p}, spec: {image: "`+f.host+`/custom:1"}}`))

	report := f.scan(f.Client)
	assert.Equal(t, map[string]string{
		"fine:1": "Available a", "moved:1": "Available a,b", "custom:1": "Available",
		"deleted:1": "OnlyOnNodes NotFound a,b", "pinned": "OnlyOnNodes NotFound b", "hollow:1": "OnlyOnNodes NotFound a",
		"replaced:1": "OnlyOnNodes DigestDeleted a", "untagged:1": "TagDeleted NotFound a",
		"loaded:1": "OnlyOnNodes SideLoaded b", "imported:1": "OnlyOnNodes SideLoaded b",
		"never:1": "Lost NotFound", "down:1": "Unchecked Unreachable", "Not:valid:1": "Invalid InvalidReference",
	}, findings(report))
	assert.Equal(t, []string{f.namespace + "/CronJob/nightly"}, report.In(Lost)[0].UsedBy)
	assert.Equal(t, 7, report.Unmeasured)
	assert.Empty(t, report.Unread)
}

func TestAnImageIsNotLostWhileTheNodeOfAFinishedPodListsIt(t *testing.T) {
	f := newFixture(t)
	node := f.AddNode(t, f.host+"/listed:1")
	for _, name := range []string{"listed", "collected"} {
		image := f.host + "/" + name + ":1"
		f.Add(t, kubetest.CronJob(t, f.namespace, name, image, ""))
		pod := f.run(image, node.Name, f.host+"/"+name+"@sha256:"+strings.Repeat("a", 64))
		kubetest.EditStatus(t, f, pod, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
	}
	assert.Equal(t, map[string]string{"listed:1": "OnlyOnNodes NotFound " + node.Name, "collected:1": "Lost NotFound"}, findings(f.scan(f.Client)))

	_, err := Run(t.Context(), Options{Cluster: f.Client, Namespace: "mistyped"})
	require.ErrorContains(t, err, `there is no namespace "mistyped"`)
}

func TestBytesAreWhatAStoreThenHolds(t *testing.T) {
	f := newFixture(t)
	base := lab.RandomImage(t, "linux/amd64")
	layer, err := random.Layer(512, types.DockerLayer)
	require.NoError(t, err)
	derived, err := mutate.AppendLayers(base, layer)
	require.NoError(t, err)
	s, err := store.OpenOrCreate(t.Context(), directory.New(t.TempDir()))
	require.NoError(t, err)
	exporter := transfer.Exporter{Source: registries(), Store: s, Holder: store.CommandLine}
	for name, image := range map[string]lab.Artifact{"base:1": base, "base:2": base, "derived:1": derived, "index:1": lab.RandomIndex(t, "linux/amd64", "linux/arm64")} {
		lab.Push(t, f.host+"/"+name, image)
		f.run(f.host+"/"+name, "", "")
		ref, err := imageref.Parse(f.host + "/" + name)
		require.NoError(t, err)
		_, err = exporter.Export(t.Context(), ref, nil)
		require.NoError(t, err)
	}
	usage, _, err := s.Usage(t.Context())
	require.NoError(t, err)
	require.Positive(t, usage.Saved)
	report := f.scan(f.Client)
	assert.Equal(t, usage.Stored, report.Bytes)
	assert.Zero(t, report.Unmeasured)
}

func TestScanSpendsNothingOfAPullQuota(t *testing.T) {
	f := newFixture(t)
	hub := f.front(func(w http.ResponseWriter, r *http.Request) bool {
		w.Header().Set("RateLimit-Limit", "100;w=21600")
		w.Header().Set("RateLimit-Remaining", "90;w=21600")
		return assert.False(t, r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/manifests/"), r.URL.Path)
	})
	lab.PushIndex(t, f.host+"/web:1")
	f.run(hub+"/web:1", "", "")
	f.run(hub+"/gone:1", "", "")
	for range 2 {
		kubetest.EditStatus(t, f, f.AddNode(t, hub+"/web:1", hub+"/unused:1"), func(node *corev1.Node) {
			node.Status.Images[0].SizeBytes = 1000
			node.Status.Images[1].SizeBytes = 50
		})
	}
	report := f.scan(f.Client)
	assert.Equal(t, map[string]string{"web:1": "Available", "gone:1": "Lost NotFound"}, findings(report))
	assert.Equal(t, []int64{0, 1, 1, 1000}, []int64{report.Bytes, int64(report.Unmeasured), int64(report.Metered), report.UnmeasuredBytes})
}

func TestScanUsesTheCredentialsThatItMayRead(t *testing.T) {
	f := newFixture(t)
	// Strangers get no hint that the repository "hidden" exists.
	private := f.front(func(w http.ResponseWriter, r *http.Request) bool {
		_, password, given := r.BasicAuth()
		switch {
		case password == "right":
			return true
		case !given && strings.Contains(r.URL.Path, "/hidden/"):
			w.WriteHeader(http.StatusNotFound)
		default:
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
		return false
	})
	for name, password := range map[string]string{"login": "right", "expired": "wrong"} {
		f.Add(t, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: name}, Type: corev1.SecretTypeDockerConfigJson,
			StringData: map[string]string{corev1.DockerConfigJsonKey: fmt.Sprintf(`{"auths":{%q:{"username":"u","password":%q}}}`, private, password)}})
	}
	f.Add(t, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "puller"}, ImagePullSecrets: []corev1.LocalObjectReference{{Name: "login"}}})
	for name, access := range map[string]string{
		"own": "imagePullSecrets: [{name: login}]", "account": "serviceAccountName: puller", "stale": "imagePullSecrets: [{name: expired}]",
		"gone": "imagePullSecrets: [{name: expired}, {name: login}]",
	} {
		if name != "gone" {
			lab.PushImage(t, f.host+"/hidden/"+name+":1")
		}
		f.Add(t, kubetest.CronJob(t, f.namespace, name, private+"/hidden/"+name+":1", access))
	}
	lab.PushImage(t, f.host+"/none:1")
	f.run(private+"/none:1", "", "")
	assert.Equal(t, map[string]string{
		"own:1": "Available", "account:1": "Available", "stale:1": "Unchecked Unauthorized", "gone:1": "Lost NotFound", "none:1": "Unchecked NoLogin",
	}, findings(f.scan(f.Client)))

	viewer := f.userWhoMayList("pods", "cronjobs")
	report := f.scan(viewer)
	assert.Len(t, report.In(Unchecked), 5, "nothing is called lost for lack of credentials")
	assert.Contains(t, report.Images[0].Message, "ServiceAccount "+f.namespace+"/puller cannot be read")
	require.Len(t, report.Unread, 4)
	assert.True(t, report.Unread[0].Forbidden)

	f.credentials = []distribution.Credential{{Username: "me", Password: "right"}}
	assert.Len(t, f.scan(viewer).In(Available), 4)
}

func (f *fixture) userWhoMayList(resources ...string) client.Client {
	named := metav1.ObjectMeta{Namespace: f.namespace, Name: "viewer"}
	f.Add(f.t, &rbacv1.Role{ObjectMeta: named, Rules: []rbacv1.PolicyRule{{Verbs: []string{"list"}, APIGroups: []string{"*"}, Resources: resources}}},
		&rbacv1.RoleBinding{ObjectMeta: named, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: named.Name}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: named.Name}}})
	config := rest.CopyConfig(f.Config)
	config.Impersonate.UserName = named.Name
	user, err := client.New(config, client.Options{})
	require.NoError(f.t, err)
	kubetest.Eventually(f.t, "the role is in force", func() bool {
		return user.List(f.t.Context(), &corev1.PodList{}, client.InNamespace(f.namespace)) == nil
	})
	return user
}
