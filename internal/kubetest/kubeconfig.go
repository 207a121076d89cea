package kubetest

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// KubeconfigAs writes a kubeconfig with one context, which has only the rights that are bound to a user, and returns its path.
func (s *Server) KubeconfigAs(t testing.TB, context, user string) string {
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: s.Config.Host, CertificateAuthorityData: s.Config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: {ClientCertificateData: s.Config.CertData, ClientKeyData: s.Config.KeyData, Impersonate: user}},
		Contexts:       map[string]*clientcmdapi.Context{context: {Cluster: "test", AuthInfo: user}},
		CurrentContext: context,
	}, path))
	return path
}
