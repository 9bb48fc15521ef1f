//! Hosts whose libvirt is as its distribution ships it.
