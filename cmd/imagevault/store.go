package main

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/backends"
	"github.com/imagevault/imagevault/internal/backend/s3"
	"github.com/imagevault/imagevault/internal/httpx"
	"github.com/imagevault/imagevault/internal/store"
)

const (
	defaultStore = "imagevault-store"
	storeForms   = "a directory, s3://bucket/prefix or azure://account/container/prefix"
)

// storeFlags are the flags that locate a store. None of them takes a key, because other users can see a
// command line.
type storeFlags struct {
	location string
	// imageStore, in place of location, names an ImageStore in the cluster.
	imageStore string
	cluster    *kubeconfigFlags
	s3         backend.S3
	azure      backend.Azure
	// variablePrefix goes before the names of the AWS and Azure variables, for a second store.
	variablePrefix        string
	s3CAFile, azureCAFile string
	// flagPrefix goes before the names of the flags, likewise.
	flagPrefix string
	// profile has the settings of --s3-profile, once they are read.
	profile s3.Profile
}

func (f *storeFlags) register(cmd *cobra.Command) {
	cmd.Flags().Var((*nonEmpty)(&f.location), "store", storeForms+" (default $IMAGEVAULT_STORE, or ./"+defaultStore+")")
	cluster := &kubeconfigFlags{}
	cluster.addBrieflyTo(cmd)
	f.registerSettings(cmd, "", cluster)
}

func (f *storeFlags) registerSettings(cmd *cobra.Command, prefix string, cluster *kubeconfigFlags) {
	f.flagPrefix = prefix
	f.cluster = cluster
	flags := cmd.Flags()
	flags.Var((*nonEmpty)(&f.imageStore), prefix+"imagestore", "take the store's settings, keys and CA from the cluster's ImageStore of this `NAME`")
	flags.Var((*nonEmpty)(&f.s3.Profile), prefix+"s3-profile", "take keys, region and endpoint from the AWS profile of this `NAME`")
	flags.StringVar(&f.s3.Endpoint, prefix+"s3-endpoint", "", "URL of the S3 service (default $"+f.variablePrefix+"AWS_ENDPOINT_URL, or Amazon S3)")
	flags.StringVar(&f.s3.Region, prefix+"s3-region", "", "region of the bucket (default $"+f.variablePrefix+"AWS_REGION, or ask the service)")
	flags.StringVar(&f.s3.Addressing, prefix+"s3-addressing", "", "where the bucket goes in URLs: Path or Host (default by the endpoint)")
	flags.StringVar(&f.s3.Identity, prefix+"s3-identity", "", "use WebIdentity, PodIdentity, InstanceRole or Google in place of keys")
	flags.StringVar(&f.s3CAFile, prefix+"s3-trusted-ca", "", "a PEM `file` of CAs to trust for S3, beside the public ones")
	flags.StringVar(&f.s3.Encryption, prefix+"s3-encryption", "", "server-side encryption of new objects: AES256 or aws:kms (default the bucket's)")
	flags.StringVar(&f.s3.KMSKeyID, prefix+"s3-kms-key-id", "", "the key for aws:kms")
	flags.StringVar(&f.s3.StorageClass, prefix+"s3-storage-class", "", "storage class of new objects of 128 KiB or more")
	flags.StringVar(&f.azure.Endpoint, prefix+"azure-endpoint", "", "URL of the account's blob service (default $"+f.variablePrefix+"AZURE_STORAGE_SERVICE_ENDPOINT, or in Azure's public cloud)")
	flags.StringVar(&f.azure.Identity, prefix+"azure-identity", "", "use WorkloadIdentity in place of a key or SAS")
	flags.StringVar(&f.azureCAFile, prefix+"azure-trusted-ca", "", "a PEM `file` of CAs to trust for Azure, beside the public ones")
}

// named reports whether a flag says which store is meant.
func (f *storeFlags) named() bool { return f.location != "" || f.imageStore != "" }

func (f *storeFlags) forS3() bool { return f.s3 != (backend.S3{}) || f.s3CAFile != "" }

func (f *storeFlags) forAzure() bool { return f.azure != (backend.Azure{}) || f.azureCAFile != "" }

func (f *storeFlags) backend(ctx context.Context) (backend.Backend, error) {
	var err error
	if f.s3.Profile != "" {
		if f.profile, err = s3.ReadProfile(ctx, f.s3.Profile); err != nil {
			return nil, err
		}
	}
	if f.imageStore != "" {
		return f.backendOfImageStore(ctx)
	}
	location, err := f.parseLocation()
	if err != nil {
		return nil, err
	}
	roots, err := f.roots("")
	if err != nil {
		return nil, err
	}
	return backends.Open(location, roots)
}

// parseLocation combines the flags with the environment.
func (f *storeFlags) parseLocation() (backend.Location, error) {
	location := cmp.Or(f.location, os.Getenv("IMAGEVAULT_STORE"), defaultStore)
	scheme, rest, isURL := strings.Cut(location, "://")
	switch {
	case strings.Contains(location, "AccountKey=") || strings.Contains(location, "SharedAccessSignature="): // never to be printed
		return backend.Location{}, errors.New("the store is an Azure connection string: write it as azure://account/container/prefix, with the key in the environment")
	// A backup that was meant for a bucket must not end up on the local disk.
	case !isURL && (strings.HasPrefix(location, "s3:") || f.forS3()):
		return backend.Location{}, fmt.Errorf("the store %q is a directory, but S3 seems meant: write it as s3://bucket/prefix", location)
	case !isURL && (strings.HasPrefix(location, "azure:") || f.forAzure()):
		return backend.Location{}, errors.New("the store is a directory, but Azure seems meant: write it as azure://account/container/prefix")
	case !isURL:
		return backend.Location{Directory: location}, nil
	case scheme == "s3" && f.forAzure(), scheme == "azure" && f.forS3():
		return backend.Location{}, fmt.Errorf("the store is at %s://, but has flags for another kind of store: remove them", scheme)
	case scheme == "s3":
		return f.bucket(rest)
	case scheme == "azure":
		return f.container(rest), nil
	}
	return backend.Location{}, fmt.Errorf("invalid store scheme %q: want %s", scheme, storeForms)
}

func (f *storeFlags) container(path string) backend.Location {
	config := f.azure
	config.Account, path, _ = strings.Cut(path, "/")
	config.Container, config.Prefix, _ = strings.Cut(path, "/")
	config.Endpoint = cmp.Or(config.Endpoint, f.variable("AZURE_STORAGE_SERVICE_ENDPOINT"))
	location := backend.Location{Azure: &config}
	setKeys(location, f.variable)
	return location
}

func (f *storeFlags) bucket(path string) (backend.Location, error) {
	bucket, prefix, _ := strings.Cut(path, "/")
	if strings.Contains(bucket, ":") {
		return backend.Location{}, errors.New("invalid store: want s3://bucket/prefix, with the host in --s3-endpoint and the keys in the environment")
	}
	config := f.s3
	config.Bucket = bucket
	config.Prefix = prefix
	if config.Identity == "Google" {
		return backend.Location{S3: &config}, nil // the AWS variables name a service that must not get Google's token
	}
	config.Endpoint = cmp.Or(config.Endpoint, f.profile.Endpoint, f.variable("AWS_ENDPOINT_URL_S3"), f.variable("AWS_ENDPOINT_URL"))
	config.Region = cmp.Or(config.Region, f.profile.Region, f.variable("AWS_REGION"), f.variable("AWS_DEFAULT_REGION"))
	location := backend.Location{S3: &config}
	if config.Profile == "" {
		setKeys(location, f.variable)
	}
	return location, nil
}

// setKeys fills in a location's keys from the environment or a Secret, which use the same names. It reports whether there are any.
func setKeys(location backend.Location, value func(name string) string) bool {
	if container := location.Azure; container != nil {
		container.Key = value("AZURE_STORAGE_KEY")
		container.SAS = value("AZURE_STORAGE_SAS_TOKEN")
		return container.Key+container.SAS != ""
	}
	bucket := location.S3
	bucket.AccessKeyID = value("AWS_ACCESS_KEY_ID")
	bucket.SecretAccessKey = value("AWS_SECRET_ACCESS_KEY")
	bucket.SessionToken = value("AWS_SESSION_TOKEN")
	return bucket.AccessKeyID+bucket.SecretAccessKey != ""
}

// roots returns the CAs to trust: the public ones, those of the flags, and any more that are given as PEM.
func (f *storeFlags) roots(more string) (*x509.CertPool, error) {
	file := cmp.Or(f.s3CAFile, f.azureCAFile, f.profile.CAFile)
	if file == "" {
		return httpx.Roots(more)
	}
	pem, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("read the trusted CA: %w", err)
	}
	if more == "" {
		return httpx.Roots(string(pem))
	}
	return httpx.Roots(string(pem) + "\n" + more)
}

// variable reads an environment variable. It trims the newline that ends a Secret made from a file.
func (f *storeFlags) variable(name string) string {
	return strings.TrimSpace(os.Getenv(f.variablePrefix + name))
}

// open opens the store for reading. It never creates one.
func (f *storeFlags) open(ctx context.Context) (*store.Store, error) {
	storage, err := f.backend(ctx)
	if err != nil {
		return nil, err
	}
	return store.OpenForReading(ctx, storage)
}

// openAndWarn is like open, but prints a warning if the store has lost its store.json.
func (f *storeFlags) openAndWarn(cmd *cobra.Command) (*store.Store, error) {
	s, err := f.open(cmd.Context())
	if err == nil && s.IdentityError() != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), s.IdentityError())
	}
	return s, err
}

// openToDelete is like open, but fails if the store has lost its store.json, even for a dry run.
func (f *storeFlags) openToDelete(ctx context.Context) (*store.Store, error) {
	s, err := f.open(ctx)
	if err != nil {
		return nil, err
	}
	return s, s.IdentityError()
}

func (f *storeFlags) openOrCreate(ctx context.Context) (*store.Store, error) {
	storage, err := f.backend(ctx)
	if err != nil {
		return nil, err
	}
	return store.OpenOrCreate(ctx, storage)
}
