//go:build e2e

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/test/cluster"
)

// ciChart names no namespace, and its pull secret only in a service account that does not exist yet.
const ciChart = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: web}
imagePullSecrets: [{name: pull}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      serviceAccountName: web
      terminationGracePeriodSeconds: 1
      containers: [{name: public, image: %q}, {name: private, image: %q}]
`

func TestGuideCI(t *testing.T) {
	cluster.Install(t, "store.s3.bucket="+cluster.NewBucket(t))
	u := newUser(t)
	u.addPolicy(enforceMode)
	public, _ := u.pushRunnable("public")
	private, digest := u.pushPrivate("private")
	g := openGuide(t, "ci.md", "shop", u.namespace, "registry.example.com", cluster.PrivateRegistry, "MY_USER", cluster.Login, "MY_PASSWORD", cluster.Password)
	g.write("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}")
	g.run("Give the pipeline its role")
	for _, role := range []string{"edit", "view"} {
		name := metav1.ObjectMeta{Namespace: u.namespace, Name: role}
		u.add(&corev1.ServiceAccount{ObjectMeta: name})
		u.add(&rbacv1.RoleBinding{
			ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role},
			Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: u.namespace, Name: role}},
		})
	}
	ci, editor, viewer := u.kubeconfigOf("ci"), u.kubeconfigOf("edit"), u.kubeconfigOf("view")
	become := func(kubeconfig string) { g.write(".exported", "export KUBECONFIG="+kubeconfig) }
	u.awaitDenying()
	u.awaitStoreReady()

	become(ci)
	g.write("chart/templates/web.yaml", fmt.Sprintf(ciChart, public, u.image("missing")))
	began := time.Now()
	output, err := g.try("Back up the release")
	require.Error(t, err)
	assert.Contains(t, output, u.image("missing")+" is Failed: "+cluster.Registry+" does not have")
	t.Logf("a missing image ended the pipeline after %s", time.Since(began))

	g.write("chart/templates/web.yaml", fmt.Sprintf(ciChart, public, private))
	output, err = g.try("Back up the release")
	require.Error(t, err)
	assert.Contains(t, output, `has no pull secret "pull" yet`)

	become(editor)
	g.run("Create the pull secret")
	become(ci)
	assert.Contains(t, g.run("Back up the release"), private+" is Exported: Stored as "+digest)
	become(editor)
	assert.NotContains(t, g.run("Deploy"), "ImagePolicy")
	var denials corev1.EventList
	require.NoError(t, u.List(t.Context(), &denials, client.InNamespace(u.namespace), client.MatchingFields{"reason": "FailedCreate"}))
	assert.Empty(t, denials.Items)

	become(viewer)
	output = g.run("Check the namespace")
	assert.Contains(t, output, "has 2 of 2 images backed up")
	assert.NotContains(t, output, cluster.Image)
	for kubeconfig, want := range map[string]string{editor: "yes", viewer: "no"} {
		answer, _, _ := cluster.Try(t, "kubectl", "--kubeconfig", kubeconfig, "auth", "can-i", "create", "imagerequests", "-n", u.namespace)
		assert.Equal(t, want, strings.TrimSpace(answer))
	}
}

// kubeconfigOf returns the path of a kubeconfig with the token of one of the user's service accounts.
func (u *user) kubeconfigOf(account string) string {
	token := &authenticationv1.TokenRequest{}
	require.NoError(u.t, u.SubResource("token").Create(u.t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: u.namespace, Name: account}}, token))
	admin, path := cluster.Config(u.t), filepath.Join(u.t.TempDir(), "kubeconfig")
	require.NoError(u.t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: admin.Host, CertificateAuthority: admin.CAFile, CertificateAuthorityData: admin.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{account: {Token: token.Status.Token}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: account}},
		CurrentContext: "test",
	}, path))
	return path
}
