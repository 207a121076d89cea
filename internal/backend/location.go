package backend

// Location says where a store is and how to reach it. Exactly one field is set. The command line
// builds one from its flags, and the manager from an ImageStore.
//
// Its JSON is part of a Job's order, so fields may be added but not renamed. It can hold
// credentials, so it is never logged.
type Location struct {
	S3        *S3    `json:"s3,omitempty"`
	Azure     *Azure `json:"azure,omitempty"`
	Directory string `json:"directory,omitempty"`
}

// S3 is a prefix in a bucket, with the settings for reaching and writing to it. With no keys,
// identity or profile, requests are anonymous: no other source of credentials is consulted.
type S3 struct {
	Bucket string `json:"bucket"`
	Prefix string `json:"prefix,omitempty"`
	// Endpoint is a URL, or a host that speaks HTTPS. Empty means Amazon S3.
	Endpoint string `json:"endpoint,omitempty"`
	Region   string `json:"region,omitempty"`
	// Addressing is Path or Host. Empty means Host for the clouds that minio-go knows, else Path.
	Addressing      string `json:"addressing,omitempty"`
	AccessKeyID     string `json:"accessKeyID,omitempty"`
	SecretAccessKey string `json:"secretAccessKey,omitempty"`
	SessionToken    string `json:"sessionToken,omitempty"`
	// Identity, in place of keys, is WebIdentity, PodIdentity, InstanceRole or Google.
	Identity string `json:"identity,omitempty"`
	// Profile, in place of keys, names one in AWS's shared files. No order carries it, as it can name a program to run.
	Profile string `json:"-"`
	// Encryption is AES256 or aws:kms. Empty means the bucket's default.
	Encryption   string `json:"encryption,omitempty"`
	KMSKeyID     string `json:"kmsKeyID,omitempty"`
	StorageClass string `json:"storageClass,omitempty"`
}

// Azure is a prefix in a container of Azure Blob Storage. It takes at most one of a key, a SAS and an
// identity. With none, requests are anonymous: no other source of credentials is consulted.
type Azure struct {
	Account   string `json:"account"`
	Container string `json:"container"`
	Prefix    string `json:"prefix,omitempty"`
	// Endpoint is the URL of the account's blob service. Empty means the one in Azure's public cloud.
	Endpoint string `json:"endpoint,omitempty"`
	Key      string `json:"key,omitempty"`
	// SAS is the query string of a shared access signature.
	SAS string `json:"sas,omitempty"`
	// Identity is WorkloadIdentity.
	Identity string `json:"identity,omitempty"`
}
