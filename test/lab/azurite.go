package lab

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/sas"
)

// AzureAccount is the storage account of every [Azurite].
const AzureAccount = "tester"

// AzureKey is the key of [AzureAccount].
var AzureKey = base64.StdEncoding.EncodeToString([]byte(SecretKey))

// Azurite is Microsoft's emulator of Azure Blob Storage.
type Azurite struct {
	// Endpoint is a URL such as http://127.0.0.1:41234/tester.
	Endpoint string
	// Host is the endpoint's host and port.
	Host string

	client *http.Client
}

// StartAzurite starts an Azurite with no containers, on loopback and without TLS.
func StartAzurite(t T) *Azurite {
	t.Helper()
	return startAzurite(t, "http", "127.0.0.1", http.DefaultClient)
}

// StartAzuriteTLS starts an Azurite at a host that the certificate covers. It also takes the tokens of a [Cloud].
func StartAzuriteTLS(t T, host string, certificate *Certificate) *Azurite {
	t.Helper()
	certFile, keyFile := filepath.Join(t.TempDir(), "tls.crt"), filepath.Join(t.TempDir(), "tls.key")
	must(t, os.WriteFile(certFile, certificate.PEM, 0o600))
	must(t, os.WriteFile(keyFile, certificate.keyPEM, 0o600))
	client := &http.Client{Transport: trusting(certificate.Roots)}
	return startAzurite(t, "https", host, client, "--cert", certFile, "--key", keyFile, "--oauth", "basic")
}

func trusting(roots *x509.CertPool) *http.Transport {
	return &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
}

func startAzurite(t T, scheme, host string, client *http.Client, flags ...string) *Azurite {
	t.Helper()
	port := fmt.Sprint(ReservePort(t))
	cmd := exec.Command(Tool(t, "azurite-blob"), "--blobHost", host, "--blobPort", port, "--location", t.TempDir(),
		"--skipApiVersionCheck", "--disableTelemetry", "--disableProductStyleUrl", "--silent")
	cmd.Args = append(cmd.Args, flags...)
	cmd.Env = []string{"HOME=" + t.TempDir(), "AZURITE_ACCOUNTS=" + AzureAccount + ":" + AzureKey}
	address := net.JoinHostPort(host, port)
	serveUntil(t, cmd, func() bool { return listens(address) })
	return &Azurite{Endpoint: scheme + "://" + address + "/" + AzureAccount, Host: address, client: client}
}

// Container returns a client with full access.
func (a *Azurite) Container(t T, name string) *container.Client {
	t.Helper()
	key, err := container.NewSharedKeyCredential(AzureAccount, AzureKey)
	must(t, err)
	client, err := container.NewClientWithSharedKeyCredential(a.Endpoint+"/"+name, key,
		&container.ClientOptions{ClientOptions: azcore.ClientOptions{Transport: a.client}})
	must(t, err)
	return client
}

// NewContainer creates an empty container and returns its name.
func (a *Azurite) NewContainer(t T) string {
	t.Helper()
	name := "test-" + strings.ToLower(rand.Text())
	_, err := a.Container(t, name).Create(context.Background(), nil)
	must(t, err)
	return name
}

// NewSAS returns a shared access signature for a container, with permissions such as "rwl".
func NewSAS(t T, containerName, permissions string, lifetime time.Duration) string {
	t.Helper()
	key, err := container.NewSharedKeyCredential(AzureAccount, AzureKey)
	must(t, err)
	values := sas.BlobSignatureValues{ContainerName: containerName, Permissions: permissions, ExpiryTime: time.Now().UTC().Add(lifetime)}
	signed, err := values.SignWithSharedKey(key)
	must(t, err)
	return signed.Encode()
}
