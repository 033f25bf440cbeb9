"""The experiments by the protocol of Zontak and Irani 2011, over a grid of the settings that it leaves open."""
