package snapshot

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/store/snapshots"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/work"
)

// An export's two lists are too large for its status. Each is written once, to Secrets that the
// export owns, so that a new manager goes on with the same.
const (
	// listWanted is a []wanted: what the cluster referred to.
	listWanted = "wanted"
	// listSettled is a settled: what came of it.
	listSettled = "settled"

	dataKey = "list.json.gz"
	// annotationFurther is on a list's first Secret, and names those that have the rest.
	annotationFurther = "imagevault.dev/continued-in"
	maxListSecrets    = 8

	// A snapshot's record is read whenever snapshots are listed, so it names only this much of what is missing.
	maxMissingBytes      = 128 << 10
	maxMissingUsageBytes = 4 << 10
)

var errListTooLarge = errors.New("the list of images is too large for one export; split it by namespace")

// wanted is one image of a snapshot.
type wanted struct {
	// Image is normalised, unless it is invalid.
	Image string `json:"image"`
	// Unreadable says why the images of a workload cannot be told. Image then names that workload.
	Unreadable string `json:"unreadable,omitempty"`
	// Running is what a node runs under a bare tag.
	Running digest.Digest `json:"running,omitempty"`
	// ReportedAs is another name that a node gives that digest.
	ReportedAs string                     `json:"reportedAs,omitempty"`
	Secrets    []v1alpha1.SecretReference `json:"secrets,omitempty"`
	snapshots.Usage
}

// settled is what has come of the wanted images.
type settled struct {
	StoreID string  `json:"storeID"`
	Images  []Image `json:"images"`
	// Failures are the first few.
	Failures []v1alpha1.FailedImage `json:"failures,omitempty"`
	// Missing are the failures that fit into the snapshot's record.
	Missing []snapshots.MissingImage `json:"missing,omitempty"`

	missingBytes int
}

func (s *settled) addFailure(w wanted, fault work.Fault) {
	s.Failures = addFailure(s.Failures, w.Image, w.Running.String(), fault)
	missing := snapshots.MissingImage{Reference: w.Image, Reason: fault.Reason, Usage: fitUsage(w.Usage, maxMissingUsageBytes)}
	if w.Running != "" {
		missing.Reference += "@" + w.Running.String()
	}
	if s.missingBytes += sizeOf(missing); s.missingBytes <= maxMissingBytes {
		s.Missing = append(s.Missing, missing)
	}
}

func listKey(cluster *task.Cluster, export *v1alpha1.ClusterImageExport, name string) client.ObjectKey {
	return client.ObjectKey{Namespace: cluster.Namespace, Name: fmt.Sprintf("%s-%s-%s", kube.Name, name, export.UID)}
}

func getSecret(ctx context.Context, cluster *task.Cluster, key client.ObjectKey) (*corev1.Secret, error) {
	secret := &corev1.Secret{}
	if err := cluster.Client.Get(ctx, key, secret); !apierrors.IsNotFound(err) {
		return secret, err
	}
	return secret, cluster.Live.Get(ctx, key, secret)
}

func readList(ctx context.Context, cluster *task.Cluster, export *v1alpha1.ClusterImageExport, name string, list any) error {
	first, err := getSecret(ctx, cluster, listKey(cluster, export, name))
	if err != nil {
		return err
	}
	chunks := []io.Reader{bytes.NewReader(first.Data[dataKey])}
	for _, further := range furtherSecrets(first) {
		secret, err := getSecret(ctx, cluster, client.ObjectKey{Namespace: first.Namespace, Name: further})
		if err != nil {
			return err
		}
		chunks = append(chunks, bytes.NewReader(secret.Data[dataKey]))
	}
	unzipped, err := gzip.NewReader(io.MultiReader(chunks...))
	if err != nil {
		return fmt.Errorf("read Secret %s: %w", first.Name, err)
	}
	return json.NewDecoder(unzipped).Decode(list)
}

func furtherSecrets(first *corev1.Secret) []string {
	return strings.Fields(first.Annotations[annotationFurther])
}

// writeList creates the first Secret last, so that a list exists either whole or not at all. The others are named
// after their content, so that those of an interrupted attempt are never mixed in.
func writeList(ctx context.Context, cluster *task.Cluster, export *v1alpha1.ClusterImageExport, name string, list any) error {
	var data bytes.Buffer
	zipped := gzip.NewWriter(&data)
	if err := errors.Join(json.NewEncoder(zipped).Encode(list), zipped.Close()); err != nil {
		return err
	}
	chunks := slices.Collect(slices.Chunk(data.Bytes(), corev1.MaxSecretSize))
	if len(chunks) > maxListSecrets {
		return errListTooLarge
	}
	key := listKey(cluster, export, name)
	create := func(name string, chunk []byte, annotations map[string]string) error {
		return cluster.Client.Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: key.Namespace, Name: name, Annotations: annotations,
				OwnerReferences: jobs.OwnedBy(export, v1alpha1.GroupVersion.String(), "ClusterImageExport"),
			},
			Immutable: new(true),
			Data:      map[string][]byte{dataKey: chunk},
		})
	}
	var further []string
	for _, chunk := range chunks[1:] {
		name := key.Name + "-" + kube.Hash(string(chunk))
		if err := client.IgnoreAlreadyExists(create(name, chunk, nil)); err != nil {
			return err
		}
		further = append(further, name)
	}
	return create(key.Name, chunks[0], map[string]string{annotationFurther: strings.Join(further, " ")})
}

// deleteLists frees the lists of an export that has ended. A schedule keeps many exports, and the manager caches
// every Secret.
func deleteLists(ctx context.Context, cluster *task.Cluster, export *v1alpha1.ClusterImageExport) error {
	for _, list := range []string{listWanted, listSettled} {
		first := &corev1.Secret{}
		if err := cluster.Client.Get(ctx, listKey(cluster, export, list), first); apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return err
		}
		for _, name := range append(furtherSecrets(first), first.Name) {
			err := cluster.Client.Delete(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: first.Namespace, Name: name}})
			if client.IgnoreNotFound(err) != nil {
				return err
			}
		}
	}
	return nil
}

// parts cuts the images into orders, always in the same way.
func (s settled) parts() (parts [][]Image) {
	size := 0
	for _, image := range s.Images {
		encoded := sizeOf(image)
		if size += encoded; len(parts) == 0 || len(parts[len(parts)-1]) == work.MaxVerifyImages || size > work.MaxOrderBytes/2 {
			parts = append(parts, nil)
			size = encoded
		}
		parts[len(parts)-1] = append(parts[len(parts)-1], image)
	}
	return parts
}
