package simulation

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/internal/backend/s3"
	"github.com/imagevault/imagevault/test/lab"
)

var minio = lab.Shared(lab.StartMinIO)

// disk is where a store lives. It can be taken away from Jobs, while the audit goes on reading it.
type disk struct {
	spec v1alpha1.ImageStoreSpec
	// access is the claim or the Secret that the spec names.
	access  client.Object
	backend backend.Backend
	// directory is empty for a bucket.
	directory string
	down      atomic.Bool
}

func newVolume(t *testing.T, namespace string) *disk {
	d := &disk{directory: t.TempDir()}
	d.backend = directory.New(d.directory)
	d.spec.Volume = &v1alpha1.VolumeStore{ClaimName: "store"}
	d.access = &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "store"}, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany},
		Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
	}}
	return d
}

func newBucket(t *testing.T, namespace string) *disk {
	d, bucket := &disk{}, minio(t).NewBucket(t)
	target, err := url.Parse(minio(t).Endpoint)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorHandler = hangUp
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A lease that could not be ended would hold up prunes for five minutes.
		if d.down.Load() && !isLease(r.URL.Path) {
			w.WriteHeader(http.StatusForbidden)
			_, _ = io.WriteString(w, "<Error><Code>AccessDenied</Code></Error>")
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	d.spec.S3 = &v1alpha1.S3Store{Bucket: bucket, Endpoint: front.URL, Region: lab.Region, SecretName: "store"}
	d.access = &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "store"},
		StringData: map[string]string{"AWS_ACCESS_KEY_ID": lab.AccessKey, "AWS_SECRET_ACCESS_KEY": lab.SecretKey},
	}
	d.backend, err = s3.New(backend.S3{Bucket: bucket, Endpoint: minio(t).Endpoint, AccessKeyID: lab.AccessKey, SecretAccessKey: lab.SecretKey}, nil)
	require.NoError(t, err)
	return d
}

func isLease(path string) bool { return strings.Contains(path, "/imagevault/leases/") }

// mount gives a Job the directory in place of its volume or, while that is down, one that cannot exist.
func (d *disk) mount(location *backend.Location) {
	if location.Directory == "" {
		return
	}
	location.Directory = d.directory
	if d.down.Load() {
		location.Directory = os.DevNull + "/store"
	}
}
