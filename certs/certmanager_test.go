package certs

import (
	"context"
	"crypto/x509"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	cmv1 "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/lab"
)

const littlePatience = 400 * time.Millisecond

func (f *fixture) installCRDs() {
	require.NoError(f.t, cmv1.AddToScheme(f.Scheme()))
	crds := envtest.CRDInstallOptions{Paths: []string{lab.CertManagerCRDs(f.t)}, MaxTime: kubetest.Patience}
	_, err := envtest.InstallCRDs(f.Config, crds)
	require.NoError(f.t, err)
	f.t.Cleanup(func() {
		assert.NoError(f.t, envtest.UninstallCRDs(f.Config, crds))
		kubetest.Eventually(f.t, "the CRDs are gone", func() bool {
			return apierrors.IsNotFound(f.List(context.Background(), &cmv1.CertificateList{})) &&
				apierrors.IsNotFound(f.List(context.Background(), &cmv1.IssuerList{}))
		})
	})
}

// runCertManager starts the real controllers.
func (f *fixture) runCertManager() {
	kubeconfig := filepath.Join(f.t.TempDir(), "kubeconfig")
	require.NoError(f.t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: f.Config.Host, CertificateAuthorityData: f.Config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {ClientCertificateData: f.Config.CertData, ClientKeyData: f.Config.KeyData}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	}, kubeconfig))
	controllers := exec.CommandContext(f.t.Context(), lab.Tool(f.t, "cert-manager"))
	controllers.Env = []string{"KUBECONFIG=" + kubeconfig}
	require.NoError(f.t, controllers.Start())
	f.t.Cleanup(func() { _ = controllers.Wait() }) // being killed is its normal end
}

// awaitObjects waits until the Service owns exactly these Issuers, and then Certificates.
func (f *fixture) awaitObjects(want ...string) {
	f.t.Helper()
	require.EventuallyWithT(f.t, func(t *assert.CollectT) {
		var names []string
		for _, list := range []client.ObjectList{&cmv1.IssuerList{}, &cmv1.CertificateList{}} {
			require.NoError(t, f.List(f.t.Context(), list, client.InNamespace(f.options.Namespace)))
			items, err := meta.ExtractList(list)
			require.NoError(t, err)
			for _, item := range items {
				if object := item.(client.Object); ownedByService(object) {
					names = append(names, object.GetName())
				}
			}
		}
		require.Equal(t, want, names)
	}, kubetest.Patience, 50*time.Millisecond)
}

// addUsersIssuer returns its CA.
func (f *fixture) addUsersIssuer(name string) *x509.Certificate {
	ca := newCA(f.t)
	f.addSecret("corporate", ca)
	f.Add(f.t, &cmv1.Issuer{ObjectMeta: f.named(name), Spec: cmv1.IssuerSpec{IssuerConfig: cmv1.IssuerConfig{CA: &cmv1.CAIssuer{SecretName: "corporate"}}}})
	return pairOf(f.t, ca).Leaf
}

func (f *fixture) switchTo(provider, issuer string) {
	f.options.Provider, f.options.IssuerRef.Name = provider, issuer
	f.start()
}

func TestSwitchingProviders(t *testing.T) {
	f := newFixture(t, auto)
	f.start()
	f.awaitIssuedBy(servingName, managerAsIssuer)

	t.Log("auto notices cert-manager")
	f.installCRDs()
	f.runCertManager()
	f.awaitObjects(caName, rootIssuer, caName, servingName)
	require.True(t, f.awaitIssuedBy(caName, rootIssuer).IsCA)
	leaf := f.awaitIssuedBy(servingName, caName)
	require.WithinDuration(t, time.Now().Add(servingLifetime), leaf.NotAfter, time.Hour)
	f.awaitServed(func(current *issued) bool { return current.Leaf.Equal(leaf) })

	t.Log("the user's issuer replaces our CA")
	corporate := f.addUsersIssuer("corporate")
	f.switchTo(certManager, "corporate")
	f.awaitServed(signedBy(corporate))
	f.awaitObjects(servingName)
	kubetest.Eventually(t, "our CA's key is gone", func() bool {
		return apierrors.IsNotFound(f.Get(t.Context(), client.ObjectKeyFromObject(f.secret(caName)), f.secret(caName)))
	})

	t.Log("self-signed leaves cert-manager nothing to do")
	f.switchTo(selfSigned, "")
	f.awaitObjects()
	// A garbage collector would do this.
	require.NoError(t, f.DeleteAllOf(t.Context(), &cmv1.CertificateRequest{}, client.InNamespace(f.options.Namespace)))
	f.awaitServed(signedBy(f.awaitIssuedBy(caName, managerAsIssuer)))

	t.Log("the user's issuer replaces a valid self-signed certificate, and may have a name of ours")
	f.remove(f.secret("corporate"))
	corporate = f.addUsersIssuer(caName)
	f.switchTo(auto, caName)
	f.awaitServed(signedBy(corporate))
	require.NoError(t, f.Get(t.Context(), client.ObjectKeyFromObject(f.secret(caName)), &cmv1.Issuer{}))
}

func TestCertManagerThatIssuesNothing(t *testing.T) {
	f := newFixture(t, certManager)
	f.timing.issueTimeout = littlePatience
	requireDefeat := func(want string) {
		t.Helper()
		f.start()
		kubetest.Eventually(t, "the manager ends", func() bool { return len(f.ended) > 0 })
		require.ErrorContains(t, <-f.ended, want)
	}
	requireDefeat("cert-manager is not installed")
	f.installCRDs()
	requireDefeat("cert-manager has not issued Secret imagevault-tls")
	f.options.Provider, f.options.IssuerRef.Name = auto, "corporate"
	requireDefeat("cert-manager has not issued Secret imagevault-tls")

	t.Log("auto signs for itself until cert-manager works")
	f.switchTo(auto, "")
	f.awaitServed(signedBy(f.awaitIssuedBy(caName, managerAsIssuer)))
	f.stop()
	f.timing.issueTimeout = kubetest.Patience
	f.start()
	f.runCertManager()
	leaf := f.awaitIssuedBy(servingName, caName)
	f.awaitServed(func(current *issued) bool { return current.Leaf.Equal(leaf) })
}
