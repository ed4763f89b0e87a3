// Package roundtrip stores Go values as JSON, and takes care that what is read back is what was written.
// It does three jobs.
//
// It finds losses. Package json silently drops unexported fields, rounds large numbers in interfaces, and more.
// [Encode] decodes its own output, compares that with the value, and reports the first [Loss].
//
// It keeps unknown fields. During an upgrade, a process may change a value whose writer had more fields.
// [Decode] and [Document.Update] carry those fields over.
//
// It recognizes a value after its type has gained a field, by [Fingerprint] and [EarlierEncodings].
//
// No error quotes a value. An error names a field by its path, which shows the keys of a map of interfaces, and of no other map.
//
// # Files
//
//	encode.go       Encode and Unmarshal
//	loss.go         a Loss, and the paths that name a field
//	compare.go      comparing a value with its decoded copy
//	numbers.go      which numbers a float64 would round
//
//	document.go     Decode and Update
//	merge.go        carrying unknown fields over into changed JSON
//	match.go        deciding which element of a changed list is which
//
//	fingerprint.go  Fingerprint and Earlier
//	zero_fields.go  finding the fields that have nothing in them
//
//	tree.go         JSON as a tree that keeps its order and its text
//	type_info.go    what reflection says of a type
//	walk.go         going through the parts of a value
package roundtrip
